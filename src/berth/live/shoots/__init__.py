"""The Shoot engine run against a cluster."""
