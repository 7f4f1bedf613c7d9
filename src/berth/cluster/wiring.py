"""The one place where a configuration and the engines are put together."""

from dataclasses import replace

from berth.api.documents import Document
from berth.config.scheduler import SchedulerConfig, load_config
from berth.pods.engine import PodEngine
from berth.pods.plugins import REGISTRY


def configure(document: Document | None, leader_elect: bool | None = None) -> SchedulerConfig:
    return load_config(document, REGISTRY, leader_elect)


def live_engine(config: SchedulerConfig, seed: int) -> PodEngine:
    return PodEngine(config, seed)


def offline_engine(config: SchedulerConfig | None, seed: int) -> PodEngine:
    """With no configuration, the default profile takes every pod."""
    chosen = config or configure(None)
    # No time passes offline. With one backoff for all, woken pods are retried by priority.
    timeless = replace(chosen, max_backoff=chosen.initial_backoff)
    return PodEngine(timeless, seed, any_scheduler_name=config is None)
