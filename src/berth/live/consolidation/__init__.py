"""The consolidation controller of `berth run`."""
