"""Runs the checks that a command line of `berth run` calls for."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeAlias

from berth.kube.client import Refused
from berth.live.install.needs import Needs
from berth.live.preflight import footing, jobs, kueue
from berth.live.preflight.findings import Finding, about, gathered
from berth.live.survey import Survey

_Check: TypeAlias = Callable[[Survey, Needs], Iterator[Finding]]

_UNUSED = "take it out of the file, once nothing depends on it"

_ALWAYS: dict[str, _Check] = {"apis": footing.apis, "leases": footing.leases}
_FOR_ADMISSION: dict[str, _Check] = {
    "configuration": kueue.configuration,
    "kueue": kueue.deployments,
    "webhooks": kueue.webhooks,
    "visibility": kueue.visibility,
    "crds": kueue.definitions,
    "policies": jobs.policies,
    "jobs": jobs.rehearsal,
}


def preflight(cluster: Survey, needs: Needs, user: str) -> list[Finding]:
    """`user` is who berth is to run as, or empty for the caller."""
    checks = _ALWAYS | {"permissions": partial(footing.permissions, user=user)}
    if "admission" in needs.controllers:
        checks |= _FOR_ADMISSION
    found = [
        about("configuration", each.where, each.message, each.hint or _UNUSED)
        for each in (*needs.options.warnings, *kueue.config_of(needs).warnings)
    ]
    for name, check in checks.items():
        try:
            found.extend(check(cluster, needs))
        except Refused as refused:
            hint = "run preflight as a user who may read that"
            found.append(about("unchecked", f"the check of {name}", str(refused), hint))
    return gathered(found)
