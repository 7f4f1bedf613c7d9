"""`berth consolidate` on files or on a cluster that has been read."""
