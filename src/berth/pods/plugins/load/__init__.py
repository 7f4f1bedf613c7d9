"""Crane's Dynamic plugin: places pods by the load that node annotations report."""

from berth.pods.plugins.load.plugin import Dynamic

__all__ = ["Dynamic"]
