"""Joins a DynamicSchedulerPolicy to the scheduler's configuration, once all the input is read."""

from dataclasses import replace

from berth.api.documents import Document
from berth.api.errors import Problem
from berth.cluster.wiring import configure
from berth.config.dynamic import NAME, dynamic_args, implied_config, policy_files, with_policy
from berth.config.load_policy import KIND, load_policy
from berth.config.scheduler import SchedulerConfig


def joined(config: SchedulerConfig | None, given: dict[str, Document]) -> SchedulerConfig | None:
    """A policy that the configuration points to joins `given`, so that a snapshot embeds it."""
    policy = given.get(KIND)
    if config is None:
        if policy is None:
            return None
        config = replace(configure(implied_config()), is_implied=True)
    elif policy is None:
        if len(files := list(policy_files(config).values())) == 1:
            given[KIND] = policy = files[0]
    elif not any(map(dynamic_args, config.profiles)):
        unused = Problem(policy.file, f"has no effect, since no profile enables {NAME}")
        return replace(config, warnings=(*config.warnings, *load_policy(policy).warnings, unused))
    return with_policy(config, policy)
