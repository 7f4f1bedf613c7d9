"""Keeps free GPUs usable by the pods that a cluster really gets."""

from berth.pods.plugins.gpus.plugin import GPUFragmentation

__all__ = ["GPUFragmentation"]
