"""Dynamic resource allocation."""

from berth.pods.plugins.devices.plugin import DynamicResources

__all__ = ["DynamicResources"]
