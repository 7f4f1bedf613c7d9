"""KubeSchedulerConfiguration: decoding, defaults, validation and plugin merging."""
