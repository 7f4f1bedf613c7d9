"""After any history, the incremental engine answers as one built from scratch."""

import gc
from collections import Counter
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from berth.api.caches import expire_caches
from berth.api.core.node import Node
from berth.api.core.pod import Pod
from berth.cluster.explain.pod import explain_pod
from berth.cluster.scheduler import Scheduler
from berth.pods.cache import pod_counts, table
from berth.pods.engine import Bind
from berth.pods.framework import score_cache
from berth.pods.gang.batches import Batch
from testbed import objects
from testbed.objects import HOSTNAME, ZONE
from tests.helpers import config_of, parse
from tests.random_objects import NAMESPACES, RandomObjects


class History:
    """Applies random changes to an engine, and keeps its own record of what should be there."""

    def __init__(self, seed, node_count):
        self.make = make = RandomObjects(seed, node_count)
        self.config = config_of(make.config())
        self.engine = Scheduler(self.config, seed=seed).pods
        self.objects, self.pods = {}, {}
        self.now = self.made = 0
        # The same probes come back, so that what was cached for them is put to the test.
        self.probes = [self.new_pod() for _ in range(6)]
        for name in make.node_names[: node_count // 2]:
            self.put(parse(make.node(name)))

    def new_pod(self, node=None):
        self.made += 1
        manifest = self.make.pod(f"pod-{self.made}", node)
        manifest["spec"]["priority"] = self.make.choice([0, 0, 5, 10])
        return replace(parse(manifest), started=self.new_time())

    def new_time(self):
        return datetime.fromtimestamp(self.make.randrange(2**31), UTC)

    def put(self, obj):
        if isinstance(obj, Pod):
            self.pods[obj.uid] = obj
        else:
            key = type(obj), getattr(obj, "kind", ""), getattr(obj, "namespace", ""), obj.name
            self.objects[key] = obj
        self.engine.update(obj)

    def change_node(self):
        self.put(parse(self.make.node(self.make.choice(self.make.node_names))))

    def change_grouping(self):
        make, namespace = self.make, self.make.choice(NAMESPACES)
        controller = make.controller(make.choice(["ReplicaSet", "StatefulSet"]), namespace)
        self.put(parse(make.choice([make.namespace(namespace), make.service("s"), controller])))

    def remove_object(self):
        if self.objects:
            self.engine.remove(self.objects.pop(self.make.choice(list(self.objects))))

    def add_bound_pod(self):
        self.put(self.new_pod(self.make.choice(self.make.node_names)))

    def add_pending_pod(self):
        like = self.make.choice([*self.probes, self.new_pod()])
        self.made += 1
        self.put(replace(like, uid=f"copy-{self.made}", started=self.new_time()))

    def change_pod(self):
        if self.pods:
            pod, other = self.make.choice(list(self.pods.values())), self.new_pod()
            changes = [{"labels": other.labels}, {"terminating": True}, {"started": other.started}]
            changes += [{"usage": other.usage}] if pod.node_name else []
            changed = replace(pod, **self.make.choice(changes))
            self.put(changed)

    def change_start(self):
        self.put(replace(self.make.choice(list(self.pods.values())), started=self.new_time()))

    def remove_pod(self):
        if self.pods:
            self.engine.remove(self.pods.pop(self.make.choice(list(self.pods))))

    def schedule(self):
        self.now += 1
        while (decision := self.engine.decide(self.now)) is not None:
            if isinstance(decision, Bind) and self.make.chance(0.15):
                self.engine.refuse(decision.pod.uid, self.now)
            else:
                self.carry_out(decision)

    def carry_out(self, decision):
        if isinstance(decision, Bind):
            self.put(replace(decision.pod, node_name=decision.node))
            return
        if decision.nomination is not None:
            self.put(replace(decision.pod, nominated_node=decision.nomination))
        for victim in decision.victims:
            self.put(replace(victim, terminating=True, being_preempted=True))

    def change_budget(self):
        self.put(parse(self.make.budget(self.make.choice("ab"), self.make.choice(NAMESPACES))))

    def undone_trial(self, make=None, depth=0):
        """It draws from `make` alone, so that with another the rest of the history is the same."""
        make, engine = make or self.make, self.engine
        with engine.trial() as trial:
            for _ in range(make.randint(1, 5)):
                placed, nodes = sorted(engine.placed), sorted(each.name for each in engine.nodes)
                probe = replace(make.choice(self.probes), uid=f"trial-{make.random()}")
                step = make.randrange(8)
                if step == 0 and placed:
                    trial.remove(make.choice(placed))
                elif step == 1:
                    trial.add_node(parse(make.node(make.choice([*make.node_names, "extra"]))))
                elif step == 2 and nodes:
                    trial.remove_node(make.choice(nodes))
                elif step == 3 and depth < 2:
                    self.undone_trial(make, depth + 1)
                elif step == 4:
                    engine.placer.place([Batch(probe, 3, None)], {}, preempts=make.chance(0.5))
                elif step == 5 and nodes:
                    trial.place(probe, on=make.choice(nodes))
                else:
                    trial.place(probe)
            if depth and make.chance(0.5):
                trial.keep()

    def step(self):
        self.make.choice(
            [
                *(self.change_node, self.change_grouping, self.remove_object, self.undone_trial),
                *(self.add_bound_pod, self.add_pending_pod, self.add_pending_pod, self.schedule),
                *(self.change_pod, self.remove_pod, self.change_budget),
            ]
        )()

    def from_scratch(self):
        engine = Scheduler(self.config).pods
        for obj in self.objects.values():
            engine.update(obj)
        engine.start_with((pod for pod in self.pods.values() if pod.node_name), 0)
        for pod in self.engine._state.nominations.pods.values():
            engine.update(pod)
        return engine


def victims(engine, pod):
    assessment = engine.assess(pod)
    return [
        {each.node: ([victim.uid for victim in each.victims], each.violations) for each in listed}
        for listed in (assessment.candidates, assessment.best_candidates)
    ]


@pytest.fixture(scope="module", autouse=True)
def no_earlier_engines():
    """`expire_caches` would visit the caches of every one that is not yet collected."""
    gc.unfreeze()
    gc.collect()


@pytest.fixture(params=["roomy", "tiny"])
def caches(request, monkeypatch):
    if request.param == "tiny":
        monkeypatch.setattr(pod_counts, "_COUNTER_BYTES", 3000)
        monkeypatch.setattr(pod_counts, "_TALLY_BYTES", 500)
        monkeypatch.setattr(table, "_MEMO_BYTES", 3000)
        monkeypatch.setattr(score_cache, "_ROW_TOTALS_BYTES", 4000)
    return request.param


@pytest.mark.parametrize("seed", range(24))
def test_incremental_engine_answers_as_a_fresh_one(seed, caches):
    history = History(seed, node_count=(6, 16, 120)[seed % 3])
    for _ in range(25):
        for _ in range(history.make.choice([1, 1, 3, 25])):
            history.step()
        fresh = history.from_scratch()
        for probe in history.probes:
            if caches == "tiny" and seed % 2:
                expire_caches()
            ours = explain_pod(history.engine, probe)
            assert ours == explain_pod(fresh, probe)
            assert victims(history.engine, probe) == victims(fresh, probe)
            # The totals come from the cached path that decides, and the parts from a full pass.
            assert all(each.total == sum(each.by_plugin.values()) for each in ours.scores.values())
            rejected = {name for group in ours.rejected for name in group.nodes}
            assert rejected == set(ours.nodes) - ours.scores.keys()


@pytest.mark.parametrize("seed", range(4))
def test_a_pod_that_differs_in_one_field_gets_no_rule_of_another(seed):
    history = History(seed, node_count=6)
    for _ in range(10):
        history.change_grouping()
    engine = history.engine

    def rules(pod):
        plan = engine._plan(pod)
        return plan.refusal, plan.filters, plan.scores

    for _ in range(8):
        pod, other = history.new_pod(), history.new_pod()
        shapes = [
            replace(pod.shape, **{name: getattr(other.shape, name)})
            for name in pod.shape.__struct_fields__
        ]
        variants = [replace(pod, shape=shape) for shape in shapes]
        variants += [replace(pod, **{name: getattr(other, name)}) for name in pod.__struct_fields__]
        for variant in variants:
            rules(pod)
            reused = rules(variant)
            engine._state.groupings += 1  # Which drops every plan, and every part of one.
            assert reused == rules(variant)
            engine._state.groupings += 1


@pytest.mark.parametrize("seed", range(3))
def test_like_preemptors_find_the_victims_that_a_fresh_search_finds(seed):
    history = History(seed, node_count=1)
    draw, names = history.make, [f"node-{number}" for number in range(12)]
    history.config = config_of(objects.scheduler_config())
    history.engine = Scheduler(history.config).pods
    for number, name in enumerate(names):
        history.put(parse(objects.node(name, zone=f"zone-{number % 4}")))

    def new_pod(cpu, priority, apart="", **spec):
        history.made += 1
        if apart:
            spec["affinity"] = objects.apart(objects.term(apart, app="a"))
        labels = spec.pop("labels", {"app": draw.choice("abbb")})
        made = objects.pod(f"p{history.made}", cpu, labels=labels, priority=priority, **spec)
        return replace(parse(made), started=history.new_time())

    def add_bound_pod(node=None):
        apart = draw.choice([""] * 30 + [HOSTNAME, HOSTNAME, ZONE])
        history.put(new_pod(1, draw.randrange(4), apart, nodeName=node or draw.choice(names)))

    def nominate():
        status = {"nominatedNodeName": draw.choice(names)}
        history.put(new_pod(1, 9, draw.choice(["", "", HOSTNAME]), status=status))

    def change_budget():
        spec = {"selector": {"matchLabels": {"app": "b"}}, "minAvailable": 1}
        status = {"disruptionsAllowed": draw.randrange(3)}
        budget = objects.manifest("policy/v1", "PodDisruptionBudget", "b", "default", spec=spec)
        history.put(parse(budget | {"status": status}))

    for name in names * 4:
        add_bound_pod(name)
    probes = [new_pod(3, 5, apart, labels={"app": "a"}) for apart in ("", HOSTNAME, ZONE)]
    steps = add_bound_pod, nominate, change_budget, history.remove_pod, history.change_start
    found = 0
    for _ in range(30):
        draw.choice(steps)()
        fresh = history.from_scratch()
        for probe in probes:
            ours = victims(history.engine, probe)
            assert ours == victims(fresh, probe)
            found += bool(ours[0])
    assert found > 20


@pytest.mark.parametrize("seed", range(12))
def test_the_tied_rows_in_a_run_of_like_pods_are_the_best_feasible_nodes(seed):
    history = History(seed, node_count=(6, 40)[seed % 2])
    for probe in history.probes:
        for number in range(30):
            if history.make.chance(0.2):
                history.make.choice([history.remove_pod, history.change_node])()
            ours, fresh = history.engine.node_scores(probe), history.from_scratch().assess(probe)
            top = max((each.total for each in fresh.scores.values()), default=0)
            best = [name for name, each in fresh.scores.items() if each.total == top]
            rows = list(ours.tied_best()) if ours else []
            assert rows == sorted(history.engine._state.nodes.by_name[name].index for name in best)
            if best:
                uid = f"{probe.uid}-{number}"
                history.put(replace(probe, uid=uid, node_name=history.make.choice(best)))


@pytest.mark.parametrize("seed", range(30))
def test_no_pod_that_fits_is_left_asleep(seed):
    history = History(seed, node_count=6)
    for _ in range(60):
        history.step()
        # Long enough for every backoff, but not for the flush that hides a missed wake-up.
        history.now += 0 if history.now > 250 else 11
        while (decision := history.engine.decide(history.now)) is not None:
            history.carry_out(decision)
        if history.engine.next_due() < history.now + 11:
            continue
        for pod in history.pods.values():
            if not pod.node_name:
                assert explain_pod(history.engine, pod).best == []


@pytest.mark.parametrize("seed", range(12))
def test_no_node_is_ever_overcommitted(seed):
    history = History(seed, node_count=8)
    history.config = config_of(history.make.config() | {"profiles": []})
    history.engine = engine = Scheduler(history.config, any_scheduler_name=True).pods
    for obj in history.objects.values():
        engine.update(obj)
    nodes = {obj.name: obj for obj in history.objects.values() if isinstance(obj, Node)}
    steps = [history.add_pending_pod] * 5 + [
        history.schedule,
        history.remove_pod,
        history.undone_trial,
    ]
    fullest = 0
    for _ in range(400):
        history.make.choice(steps)()
        used = Counter()
        for pod in filter(lambda pod: pod.node_name, history.pods.values()):
            for resource, amount in (*pod.shape.requests.plain, ("pods", 1)):
                used[pod.node_name, resource] += amount
        for (name, resource), amount in used.items():
            assert amount <= nodes[name].allocatable[resource]
            fullest = max(fullest, amount / nodes[name].allocatable[resource])
    assert fullest > 0.9


@pytest.mark.parametrize("seed", range(12))
def test_an_undone_trial_changes_no_later_decision(seed):
    def decisions(with_trials):
        size = (6, 30)[seed % 2]
        history, make = History(seed, size), RandomObjects(-seed, size)
        history.new_time = lambda: None  # So that victims tie.
        steps = [history.change_node, history.remove_object, history.remove_pod]
        steps += [history.add_bound_pod, history.add_pending_pod] * 3
        for now in range(120):
            history.make.choice(steps)()
            if with_trials:
                history.undone_trial(make)
            while (decision := history.engine.decide(now)) is not None:
                history.carry_out(decision)
                yield decision

    expected = list(decisions(False))
    assert any(isinstance(each, Bind) for each in expected)
    assert list(decisions(True)) == expected


def test_everything_is_reclaimed_once_the_pods_are_gone():
    history = History(1, node_count=16)
    for _ in range(400):
        history.step()
    for obj in (*history.pods.values(), *history.objects.values()):
        history.engine.remove(obj)

    state = history.engine._state
    assert (state.placed, state.nodeless, state.pod_counts._peers) == ({}, {}, {})
    assert not state.pod_counts._peers_by_tag
    assert not any(column.any() for column in state.nodes.requested.values())
    assert history.engine.decide(10**6) is None
    assert len(state.nodes.rows) <= 20
