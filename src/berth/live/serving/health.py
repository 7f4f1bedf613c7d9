"""/healthz, /livez and /readyz, with upstream's checks and wording."""

import json
from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeAlias

from prometheus_client import CollectorRegistry, Counter, Gauge

from berth.live.runtime import Runtime
from berth.live.serving.server import Reply, Request, text

Check: TypeAlias = Callable[[], str]  # Gives what is wrong, if anything is.


class Health:
    """The checks, and the metrics of their results."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._was_synced = False
        self.registry = CollectorRegistry()
        self._latest = Gauge(
            "kubernetes_healthcheck",
            "The latest result of each health check.",
            ("name", "type"),
            registry=self.registry,
        )
        self._results = Counter(
            "kubernetes_healthchecks",
            "The results of all health checks.",
            ("name", "status", "type"),
            registry=self.registry,
        )

    def routes(self) -> dict[str, Callable[[Request], Reply]]:
        ping: dict[str, Check] = {"ping": lambda: ""}
        election: dict[str, Check] = (
            {"leaderElection": self._leases} if self._runtime.leases else {}
        )
        ready = election | {"shutdown": self._shutdown, "sched-handler-sync": self._sync}
        routes: dict[str, Callable[[Request], Reply]] = {}
        for probe, checks in ("healthz", election or ping), ("livez", ping), ("readyz", ready):
            routes[f"/{probe}"] = partial(self._all, probe, checks)
            routes |= {f"/{probe}/{name}": partial(_one, check) for name, check in checks.items()}
        return routes

    def _all(self, probe: str, checks: Mapping[str, Check], request: Request) -> Reply:
        excluded = set(request.query.get("exclude", ()))
        lines, failed = [], False
        for name, check in checks.items():
            if name in excluded:
                lines.append(f"[+]{name} excluded: ok")
                continue
            fault = check()
            failed |= bool(fault)
            self._latest.labels(name, probe).set(not fault)
            self._results.labels(name, "error" if fault else "success", probe).inc()
            lines.append(f"[-]{name} failed: reason withheld" if fault else f"[+]{name} ok")
        if not failed and "verbose" not in request.query:
            return text(200, "ok")
        if unknown := ",".join(map(json.dumps, sorted(excluded - checks.keys()))):
            lines.append(f"warn: some health checks cannot be excluded: no matches for {unknown}")
        lines.append(f"{probe} check {'failed' if failed else 'passed'}\n")
        return text(500 if failed else 200, "\n".join(lines))

    def _leases(self) -> str:
        stuck = (lease.name for lease in self._runtime.leases if lease.is_stuck())
        return next((f"failed election to renew leadership on lease {name}" for name in stuck), "")

    def _shutdown(self) -> str:
        return "process is shutting down" if self._runtime.stopping else ""

    def _sync(self) -> str:
        """A standby decides nothing, so it is ready once it has seen that another leads."""
        runtime = self._runtime
        if runtime.stands_by and not runtime.options.scheduler.written.delay_cache_until_active:
            self._was_synced = True
        if runtime.synced:
            self._was_synced = True
        return "" if self._was_synced else "handlers are not fully synchronized"


def _one(check: Check, _: Request) -> Reply:
    fault = check()
    return text(500, f"internal server error: {fault}\n") if fault else text(200, "ok")
