"""The Shoot engine: which Seed hosts the control plane of each of Gardener's clusters."""
