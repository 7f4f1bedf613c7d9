"""Makes a Workload for each queued job, and starts and stops the job as its Workload says."""
