"""What a command line of `berth run` needs, found by planning it as `berth run` would."""

from collections.abc import Mapping, Sequence

from berth.api.errors import FieldError, InputError, Problem
from berth.cluster.wiring import run_options
from berth.config.flags import parse_flags
from berth.live.controllers import CONFIG_KINDS, plan_controllers
from berth.live.install.grants import GRANTS
from berth.live.install.rbac import Grant, holding


def grants_for(words: Sequence[str], files: Mapping[str, bytes]) -> set[Grant]:
    """Raises InputError if it would not start. The secure port's grants are left out."""
    try:
        flags = parse_flags(words)
    except FieldError as error:
        raise InputError(error.located("the flags after --")) from None
    for name in filter(flags.given.get, ("help", "version", "write-config-to", "from")):
        raise InputError(Problem(f"--{name}", "after --, it would keep the pod from running"))
    plans = plan_controllers(run_options(flags, CONFIG_KINDS, files))
    own = (GRANTS[name.strip()]() for name in flags["controllers"])
    leases = (holding(plan.election) for plan in plans if plan.election)
    return set().union(*own, *leases)
