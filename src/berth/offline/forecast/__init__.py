"""When waiting Workloads will start, found by running a copy of the Scheduler forward."""
