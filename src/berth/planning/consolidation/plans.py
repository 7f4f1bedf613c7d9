"""Plans on the cluster as it is given: nothing that waits has been placed or admitted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from berth.api.core.pod import Pod
from berth.api.errors import InputError, Problem
from berth.api.text import plural
from berth.cluster.consolidation.emptying import Emptying
from berth.cluster.consolidation.pins import Allowance
from berth.cluster.consolidation.search import Plan, Runner, Search
from berth.cluster.consolidation.waiting import best_room
from berth.offline.inputs.loading import Inputs
from berth.offline.simulation import Prepared, prepare, run_to_end
from berth.planning.consolidation.buying import Purchases, buy_for
from berth.planning.consolidation.prices import PriceList
from berth.planning.consolidation.targets import Target, pods_of, target_named
from berth.planning.moving import policy_for
from berth.planning.what_if.edits import editable, nodes_of


@dataclass(frozen=True)
class Request:
    """What the user asks of a plan."""

    target: str = ""
    namespace: str = ""
    most_moves: int | None = None
    allowed: frozenset[Allowance] = frozenset()
    prices: Mapping[str, float] = field(default_factory=dict)  # By names or a label selector.
    seed: int = 0


@dataclass(frozen=True)
class Planned:
    """A plan, and the cluster that it was made for."""

    plan: Plan
    run: Prepared
    notes: Sequence[str]
    waiting: Sequence[Pod] = ()  # Those that `plan.places` is about.
    target: Target | None = None
    lacks_quota: bool = False
    prices: PriceList | None = None
    purchases: Purchases | None = None


def plan_room(
    inputs: Inputs, request: Request, now: float, source: str, runner: Runner = Search.run
) -> Planned:
    if request.prices:
        raise InputError(Problem("--price", "has no meaning with --for", "leave one of them out"))
    target = target_named(inputs, request.namespace, request.target)
    run = prepare(inputs, request.seed, now, admits=False, checks_nodes=True)
    choices, ahead = pods_of(target, inputs, run, source)
    policy, scheduler = (
        policy_for(inputs, run.engine, now, request.allowed),
        run.simulator.scheduler,
    )
    plan, pods = best_room(
        scheduler, policy, choices, request.most_moves, request.seed, runner, bounds_nodes=True
    )
    notes = list(run.notes)
    if ahead and not plan.obstacle:
        notes.append(f"with {plural(ahead, 'Workload')} ahead of it, another may take the room")
    return Planned(plan, run, notes, pods, target, choices.lacks_quota)


def plan_emptying(
    inputs: Inputs, request: Request, now: float, runner: Runner = Search.run
) -> Planned:
    prices = PriceList(nodes_of(inputs), request.prices) if request.prices else None
    run = prepare(editable(inputs), request.seed, now, admits=False)
    starting, waiting = _pending_work(inputs, run, request.seed, now, by_quota_alone=bool(prices))
    search = Emptying(
        run.simulator.scheduler,
        policy_for(inputs, run.engine, now, request.allowed),
        most_moves=request.most_moves,
        prices=prices.by_node if prices else None,
        starting=starting,
        seed=request.seed,
    )
    plan, notes, purchases = runner(search), list(run.notes), None
    started = [pod for pod, _ in starting]
    if starting:
        notes.append(f"room is kept for {plural(len(starting), 'pending pod')} that would start")
    if prices is not None:
        purchases = buy_for(waiting, inputs, run.engine, plan, started, prices)
        emptied = {name: at for name, at in plan.emptied.items() if name not in purchases.reused}
        plan = replace(plan, emptied=emptied)
        if reused := len(purchases.reused):
            notes.append(f"pods that wait get {plural(reused, 'node')} that could have gone")
    elif waiting:
        notes.append(f"no room is kept for {plural(len(waiting), 'pod')} that cannot start now")
    return Planned(plan, run, notes, started, prices=prices, purchases=purchases)


def _pending_work(
    inputs: Inputs, given: Prepared, seed: int, now: float, by_quota_alone: bool
) -> tuple[list[tuple[Pod, str]], list[Pod]]:
    """The pods that would start now, each with its node, and those that only lack a node."""
    queues = given.admitting.engine.view.workloads() if given.admitting else ()
    if not given.pending and not any(each.waits_in for each in queues):
        return [], []
    run = prepare(copy := editable(inputs), seed, now, checks_nodes=not by_quota_alone)
    # A job that is preempted and admitted again has its pods already.
    pods = [each for each in run_to_end(run, copy) if each.uid not in given.engine.placed]
    placed = run.engine.placed
    starting = [(each, placed[each.uid].node_name) for each in pods if each.uid in placed]
    return starting, [e for e in pods if e.uid not in placed and not run.engine.obstacle(e)]
