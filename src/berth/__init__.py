"""berth: a Kubernetes scheduler. Its public surface is the command line; modules are internal."""

__version__ = "0.1.0"
