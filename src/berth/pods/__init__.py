"""The pod engine: which node gets this pod. No I/O, no clock, no global random."""
