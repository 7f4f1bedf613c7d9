"""How much work one attempt, and one namespace, may take from everybody else.

Work is counted and never timed, so a run can be repeated. A unit is about a microsecond.
"""

import math

from berth.api.caches import memoized
from berth.api.core.constraints import NodeChoice, NodePreference, PodTerms, Spread, Value
from berth.api.core.pod import Pod
from berth.api.core.selectors import Selector
from berth.api.core.shape import Shape
from berth.pods.bounded_cache import BoundedCache

ONE_ATTEMPT = 200_000  # Also what a namespace may spend before it must pause.
ONE_TRIAL = 3 * ONE_ATTEMPT  # Of all the pods of a job.
_ALL_ATTEMPTS = 25 * ONE_ATTEMPT
_ONE_STEP = 2 * ONE_ATTEMPT
_ORDINARY = 10_000  # An attempt that takes less is charged to nobody.
_PAUSE = 1.0
_FORGIVEN_AFTER = 300.0
_ADVICE = "simplify its selectors, affinity terms or device requests"


class OverBudget(Exception):
    """The attempt stops. What it has worked out stays cached, for the next to go on from."""

    def __init__(self, is_final: bool) -> None:
        used = "is over its budget of work"
        super().__init__(
            f"this pod {used}: {_ADVICE}"
            if is_final
            else f"this attempt {used}, and goes on after other pods have had their turn"
        )
        self.is_final = is_final


class Budget:
    """Counts an attempt's work, and stops it at the limit. Upstream has no counterpart."""

    def __init__(self) -> None:
        self.spent = 0.0
        self._limit = math.inf
        self._is_last = True
        self._attempt: tuple[Pod, float, bool]
        # By namespace: what it has spent, and when that is forgotten.
        self.debts: dict[str, tuple[float, float]] = {}
        # The same for pods that look alike, over the attempts that were stopped.
        self._unfinished: BoundedCache[object, tuple[float, float]] = BoundedCache(1024)
        self._has_unfinished = False

    def check(self) -> None:
        """Called before a costly step, where stopping leaves every cache sound."""
        if self.spent > self._limit:
            raise OverBudget(self._is_last)

    def afford(self, work: float) -> None:
        """For a step that cannot be stopped halfway, and so is not begun if it is too long."""
        if work > _ONE_STEP and self._limit < math.inf:
            raise OverBudget(is_final=True)
        self.spent += work

    def attempt(self, pod: Pod, now: float, pauses: bool) -> "Budget":
        """For a `with` block. Without `pauses`, the work of all its attempts is allowed at once."""
        left = _ALL_ATTEMPTS - self._earlier(pod, now) if self._has_unfinished else _ALL_ATTEMPTS
        self.spent, self._is_last = 0.0, not pauses or left <= ONE_ATTEMPT
        self._limit = left if self._is_last else ONE_ATTEMPT
        self._attempt = pod, now, pauses
        return self

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._limit = math.inf
        pod, now, pauses = self._attempt
        if kind is OverBudget:
            if (earlier := self._earlier(pod, now)) <= _ALL_ATTEMPTS:
                self._unfinished.put(_kind(pod), (earlier + self.spent, now + _FORGIVEN_AFTER))
            self._has_unfinished = True
        elif self._has_unfinished:
            self._unfinished.drop(_kind(pod))
        if pauses and self.spent > _ORDINARY:
            self.charge(pod.namespace, self.spent, now)

    def charge(self, namespace: str, work: float, now: float) -> None:
        if work > _ORDINARY:
            self.debts = {name: debt for name, debt in self.debts.items() if debt[1] > now}
            debt, until = self.debts.get(namespace, (0.0, now + _PAUSE))
            debt += work
            self.debts[namespace] = debt, now + _PAUSE if debt > ONE_ATTEMPT else until

    def paused_until(self, namespace: str) -> float:
        debt, until = self.debts.get(namespace, (0.0, 0.0))
        return until if debt > ONE_ATTEMPT else -math.inf

    def _earlier(self, pod: Pod, now: float) -> float:
        spent, until = self._unfinished.get(_kind(pod)) or (0.0, now)
        return spent if now < until else 0.0


def _kind(pod: Pod) -> object:
    return pod.namespace, pod.shape.source


def work_to_match(selector: Selector) -> float:
    """Against one object's labels."""
    return sum(0.15 + len(each.values) / 50 for each in selector.requirements)


def cost_of(shape: Shape, nodes: int) -> tuple[str, float]:
    """Why such a pod cannot be judged within one attempt's budget, if it cannot, and the work
    that no cache saves in each attempt."""
    volumes = shape.volumes
    outline = _Outline(
        shape.node_choice,
        shape.node_preferences,
        shape.pod_terms,
        shape.spread,
        len(shape.tolerations),
        len(shape.requests.plain),
        len(shape.host_ports),
        len(shape.images),
        len(volumes.claims) + len(volumes.mounts) + len(volumes.handles) if volumes else 0,
        len(shape.device_claims),
    )
    return _cost_of(outline, nodes)


class _Outline(Value, frozen=True):
    """What work depends on. Many shapes share one."""

    node_choice: NodeChoice
    node_preferences: tuple[NodePreference, ...]
    pod_terms: PodTerms
    spread: tuple[Spread, ...]
    tolerations: int
    resources: int
    host_ports: int
    images: int
    mounts: int
    device_claims: int


@memoized(2048)
def _cost_of(shape: _Outline, nodes: int) -> tuple[str, float]:
    terms = shape.pod_terms
    passes = len(terms.affinity) + len(terms.anti_affinity) + len(terms.preferred)
    passes += len(shape.spread) + shape.device_claims + shape.mounts
    recurring = passes * (15 + nodes / 200) + shape.host_ports + shape.resources
    work = _first_work(shape, nodes)
    if sum(work.values()) <= ONE_ATTEMPT:
        return "", recurring
    most = max(work, key=work.__getitem__)
    why = f"this pod is over its budget of work: it has too many {most} for a cluster of this size"
    return why, recurring


def _first_work(shape: _Outline, nodes: int) -> dict[str, int]:
    """With nothing cached."""
    choice, terms, mounts = shape.node_choice, shape.pod_terms, shape.mounts
    node_terms = (*(choice.terms or ()), *(each.term for each in shape.node_preferences))
    rules = [*choice.selector.requirements]
    rules += (rule for term in node_terms for rule in term.labels + term.names)
    selecting = (len(rules) + len(node_terms)) * (10 + nodes / 300)
    selecting += sum(nodes if r.operator in ("Gt", "Lt") else len(r.values) / 10 for r in rules)
    pod_terms = terms.affinity + terms.anti_affinity + terms.preferred
    selectors = [each.selector for each in shape.spread]
    selectors += (s for t in pod_terms for s in (t.pods.selector, t.pods.namespace_selector))
    matching = sum(
        20 + len(rule.values) for each in filter(None, selectors) for rule in each.requirements
    )
    spread = len(shape.spread)
    column, pair = 10 + nodes / 4, 2 + nodes / 1000
    work = {
        "node selector requirements": selecting * (1 + spread),
        "tolerations": shape.tolerations * (5 + nodes / 50) * (1 + spread),
        "kinds of resource": shape.resources * 2 * column,
        "host ports": shape.host_ports * column,
        "containers": shape.images * (1 + nodes / 10),
        "pod affinity terms": len(pod_terms) * (100 + nodes / 10) + len(terms.affinity) ** 2 * pair,
        "label selector requirements": matching,
        "topology spread constraints": spread * (100 + nodes / 10) + spread**2 * pair,
        "volumes": mounts * (50 + nodes / 20) + mounts**2 * pair / 4,
        "resource claims": shape.device_claims * 200,
    }
    return {what: int(amount) for what, amount in work.items()}
