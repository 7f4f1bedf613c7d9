"""What --controllers may name. A controller that is not asked for is never imported."""

from collections.abc import Callable
from typing import NamedTuple

from berth.api.errors import InputError, Problem, did_you_mean
from berth.config import consolidation, crane
from berth.config.options import Options
from berth.config.scheduler import schema
from berth.live.runner import Controller, Runner
from berth.live.runtime import ControllerPlan, Runtime


class ControllerEntry(NamedTuple):
    """How to plan a controller, and the kinds of configuration that it takes."""

    # Reads its configuration from `options.documents`, and raises InputError if that is bad.
    plan: Callable[[Options], ControllerPlan]
    config_kinds: tuple[str, ...] = ()


def _pods(options: Options) -> ControllerPlan:
    from berth.live.pods.controller import PodController

    def build(runtime: Runtime, runner: Runner) -> Controller:
        if options.flags["shadow"]:
            from berth.live.pods.shadow import Shadow

            return Shadow(runner, runtime.connect())
        # As upstream, events have a rate limit of their own.
        client, event_client = (runtime.connect(options.scheduler.rate_limit) for _ in range(2))
        return PodController(runner, client, event_client)

    return ControllerPlan(options.scheduler.election, build)


def _admission(options: Options) -> ControllerPlan:
    from berth.live.admission.plan import plan_admission

    return plan_admission(options)


def _annotator(options: Options) -> ControllerPlan:
    from berth.live.annotator.plan import plan_annotator

    return plan_annotator(options)


def _shoots(options: Options) -> ControllerPlan:
    from berth.live.shoots.plan import plan_shoots

    return plan_shoots(options)


def _consolidation(options: Options) -> ControllerPlan:
    from berth.live.consolidation.controller import plan_consolidation

    return plan_consolidation(options)


# Leases are acquired in this order whatever the flag's, so two replicas never each hold one.
CONTROLLERS = {
    # It has no Lease. Here it is built last, and so only listens to the others' watches.
    "consolidation": ControllerEntry(_consolidation, (consolidation.KIND,)),
    "pods": ControllerEntry(_pods, (schema.KIND,)),
    "admission": ControllerEntry(_admission, ("Configuration", "JobKinds")),
    "annotator": ControllerEntry(_annotator, (crane.KIND,)),
    "shoots": ControllerEntry(_shoots, ("SchedulerConfiguration",)),
}
CONFIG_KINDS = {kind for entry in CONTROLLERS.values() for kind in entry.config_kinds}


def plan_controllers(options: Options) -> list[ControllerPlan]:
    names = [name.strip() for name in options.flags["controllers"]] or [""]
    for name in names:
        if name not in CONTROLLERS:
            hint = did_you_mean(name, CONTROLLERS) or f"choose from {', '.join(CONTROLLERS)}"
            raise InputError(Problem("--controllers", f'unknown controller "{name}"', hint))
        if options.flags["shadow"] and name not in ("pods", "admission"):
            message = f'only "pods" and "admission" can be shadowed, not "{name}"'
            raise InputError(Problem("--shadow", message))
    return [entry.plan(options) for name, entry in CONTROLLERS.items() if name in names]
