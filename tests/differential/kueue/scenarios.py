"""The seeded differential: Kueue plays each scenario twice, and berth follows the steps that agree.

Many scenarios run at once, apart from each other, since Kueue takes a second to settle.
"""

import json
import random
import time
from collections import Counter
from datetime import datetime
from itertools import count, islice
from operator import methodcaller
from typing import NamedTuple

from berth.admission.workload.status_update import moment
from testbed.world import START
from tests.differential.kueue.cluster import MOST_ROUNDS, admission_of, condition_of
from tests.differential.kueue.jobs import differences
from tests.differential.kueue.listed import Manner, other_manners
from tests.differential.kueue.subject import Berth

AT_ONCE = 80  # Copies of scenarios.
STEP_SECONDS = 30  # On berth's clock.


class Scenario(NamedTuple):
    """Each name, and each value of a node's label that a flavor selects, has the prefix.

    A step is ["create", obj], ["remove", obj] or ["patch", obj, merge patch, subresource].
    """

    objects: list
    steps: list


def holdings(workloads):
    return {
        each["metadata"]["name"]: _holding(admission)
        for each in workloads
        if (admission := admission_of(each)) and not condition_of(each, "Finished")
    }


def _holding(admission):
    parts = {
        each["name"]: [each.get("count"), each.get("flavors", {}), _domains(each)]
        for each in admission["podSetAssignments"]
    }
    return {"queue": admission["clusterQueue"], **parts}


def _domains(part):
    """Pods by domain, whichever way the assignment is packed."""
    found = {}
    for piece in (part.get("topologyAssignment") or {}).get("slices", ()):
        counts = piece["podCounts"]
        for n in range(piece["domainCount"]):
            name = "/".join(_value(level, n) for level in piece["valuesPerLevel"])
            found[name] = counts["individual"][n] if "individual" in counts else counts["universal"]
    return found


def _value(level, n):
    if (each := level.get("individual")) is None:
        return level["universal"]
    return each.get("prefix", "") + each["roots"][n] + each.get("suffix", "")


def victims(evicted):
    def why(stored):
        return (condition_of(stored, "Preempted") or condition_of(stored, "Evicted"))["reason"]

    return sorted({f"{each['metadata']['name']} {why(each)}" for each in evicted})


def outcome_of(workloads, evicted):
    found = {"holders": holdings(workloads), "victims": victims(evicted)}
    finished = sorted(
        each["metadata"]["name"]
        for each in workloads
        if (end := condition_of(each, "Finished")) and end["reason"] != "WorkloadSliceReplaced"
    )
    return found | ({"finished": finished} if finished else {})


def _renamed(value, old, new):
    return json.loads(json.dumps(value).replace(old, new))


class Play:
    """One scenario on the real Kueue, in copies that take each step together."""

    def __init__(self, cluster, prefix, scenario, copies):
        self._cluster, self._prefix = cluster, prefix
        self._copies = {
            (own := f"{letter}{prefix}"): Scenario(*_renamed(scenario, prefix, own))
            for letter in "abcdefgh"[:copies]
        }
        self._rounds, self._began, self._times = 0, 0, {}
        self._index, self._steps = -1, scenario.steps
        self.outcomes = []

    def set_up(self):
        for scenario in self._copies.values():
            for each in scenario.objects:
                self._cluster.create(each)

    def go_on(self, moved, workloads, is_last):
        """After each round. Gives whether there is more to play."""
        self._rounds += 1
        if self._index < 0:
            if self._rounds < 2:  # The probe says nothing of Kueue's other watches.
                return True
        elif self._rounds < 2 and self._steps[self._index][1]["kind"] == "Node":
            return True  # Kueue gathers changes to nodes for a second before it wakes anything.
        elif any(queue.startswith(tuple(self._copies)) for queue in moved):
            if self._rounds < MOST_ROUNDS:
                return True
            return self._end("never settles")
        elif not self._record(workloads):
            return self._end("depends on timing")
        self._index, self._rounds, self._began = self._index + 1, 0, int(time.time())
        if is_last or self._index == len(self._steps):
            return self._end(None)
        for scenario in self._copies.values():
            verb, *arguments = scenario.steps[self._index]
            getattr(self._cluster, verb)(*arguments)
        return True

    def _record(self, workloads):
        """Gives whether the copies agree."""
        seen = []
        for own in self._copies:
            mine = _of_copy(workloads, own)
            evicted = _of_copy(self._cluster.evictions.copy(), own)
            for each in evicted:
                self._cluster.evictions.remove(each)
            seen.append(_renamed(outcome_of(mine, evicted), own, self._prefix))
        if any(each != seen[0] for each in seen):
            return False
        self.outcomes.append(seen[0] | _renamed(self._tie_breakers(mine), own, self._prefix))
        return True

    def _tie_breakers(self, workloads):
        """The uid of each new Workload, and how late in the step each got its quota."""
        found = {"uids": {}, "seconds": {}}
        for each in workloads:
            name, reserved = each["metadata"]["name"], condition_of(each, "QuotaReserved")
            at = reserved and datetime.fromisoformat(reserved["lastTransitionTime"]).timestamp()
            if name not in self._times:
                found["uids"][name] = each["metadata"]["uid"][:4]
            if at and at != self._times.get(name):
                found["seconds"][name] = min(int(at) - self._began, STEP_SECONDS - 1)
            self._times[name] = at
        return found

    def _end(self, why):
        self.outcomes += [why] if why else []
        for scenario in self._copies.values():
            steps = scenario.steps[: self._index + 1]
            made = [step[1] for step in steps if step[0] == "create"]
            gone = [step[1]["metadata"]["name"] for step in steps if step[0] == "remove"]
            for each in reversed([*scenario.objects, *made]):
                if each["metadata"]["name"] not in gone:
                    self._cluster.remove(each)
        return False


def _of_copy(workloads, prefix):
    return [each for each in workloads if each["spec"]["queueName"].startswith(prefix)]


def scenario_of(generate, seed):
    return generate(random.Random(seed), f"s{seed}-")


def play(cluster, generate, seeds, steps, copies=2):
    """Gives each seed with its steps' outcomes. A last text says why it was cut short."""
    playing, seeds, taken = {}, iter(seeds), 0
    at_once = min(AT_ONCE // copies, 1 + steps // 25)
    while True:
        room = at_once - len(playing) if taken < steps else 0
        fresh = {
            seed: Play(cluster, f"s{seed}-", scenario_of(generate, seed), copies)
            for seed in islice(seeds, room)
        }
        list(cluster.pool.map(Play.set_up, fresh.values()))
        if not (playing := playing | fresh):
            return
        go_on = methodcaller("go_on", cluster.run_round(), cluster.snapshot(), taken >= steps)
        taken -= sum(len(each.outcomes) for each in playing.values())
        going_on = list(cluster.pool.map(go_on, playing.values()))
        taken += sum(len(each.outcomes) for each in playing.values())
        for seed, goes_on in zip(list(playing), going_on, strict=True):
            if not goes_on:
                yield seed, playing.pop(seed).outcomes


def _take_step(berth, index, step, theirs, manner):
    """Gives the victims. Ties are then broken as they were in Kueue."""
    (verb, obj, *more), began = step, START + STEP_SECONDS * (index + 1)
    berth.wait(began - berth.now)
    if uid := theirs["uids"].get(name := obj["metadata"]["name"]):
        obj = obj | {"metadata": obj["metadata"] | {"uid": f"{uid}-{name}"}}
    with manner.applied_to(berth):
        berth.try_heads_again(manner.cycles)
        getattr(berth, verb)(obj, *more)
        evicted = berth.settle(manner.cycles, manner.leaving_order, manner.rests)
    for each in berth.workloads(lambda each: each.name in theirs["seconds"]):
        if reserved := condition_of(each, "QuotaReserved"):
            late = theirs["seconds"][each["metadata"]["name"]]
            reserved["lastTransitionTime"] = moment(began + late)
            berth.patch(each, {"status": each["status"]})
    return evicted


def follow(config, scenario, outcomes):
    """The manner in which berth agrees on each step, and the differences in one where none does."""
    manners = []

    def caught_up():
        berth = Berth(config)
        for each in scenario.objects:
            berth.create(each)
        for index, manner in enumerate(manners):
            _take_step(berth, index, scenario.steps[index], outcomes[index], manner)
        return berth

    def differs(berth, manner):
        theirs = outcomes[index := len(manners)]
        evicted = _take_step(berth, index, scenario.steps[index], theirs, manner)
        ours = berth.workloads(lambda each: each.status.admission or each.is_finished)
        compared = {key: each for key, each in theirs.items() if key not in ("uids", "seconds")}
        return list(differences(compared, outcome_of(ours, evicted)))

    berth = caught_up()
    for step, outcome in zip(scenario.steps, outcomes, strict=False):
        if found := differs(berth, manner := Manner()):
            for manner in other_manners(step, outcome["victims"]):
                if not differs(berth := caught_up(), manner):
                    break
            else:
                return manners, found
        manners.append(manner)
    return manners, []


def tally(counts, config, scenario, outcomes):
    """Counts the steps by how they came out, and victims by reason. Gives any other difference."""
    if outcomes and isinstance(outcomes[-1], str):
        counts[outcomes.pop()] += 1
    manners, found = follow(config, scenario, outcomes)
    before = {}
    for manner, outcome in zip(manners, outcomes, strict=False):
        holders, evicted = outcome["holders"], {each.split()[0] for each in outcome["victims"]}
        stayed = before.keys() & holders.keys() - evicted
        counts["moved"] += sum(before[name] != holders[name] for name in stayed)
        counts["finished"] += "finished" in outcome
        before = holders
        counts["alike" if manner == Manner() else str(manner)] += 1
        counts.update(each.split()[1] for each in outcome["victims"])
    return found and f"step {len(manners)}: {'; '.join(found)}"


def compare(kueue, generate, config=None, seeds=()):
    """`generate(rng, prefix)` gives a Scenario. Gives counts of what the steps covered."""
    kueue.start(config, reports="admissionFairSharing" in (config or {}))
    steps = AT_ONCE * 50 if seeds else kueue.steps  # Chosen seeds are played to their end.
    seeds = seeds or count(kueue.first_seed)
    played = kueue.answer(lambda real, _: list(play(real, generate, seeds, steps)), None)
    counts, mismatches = Counter(), []
    for seed, outcomes in played:
        scenario = scenario_of(generate, seed)
        kueue.answer(lambda *_: None, scenario)  # So that a changed generator is noticed.
        if found := tally(counts, config, scenario, outcomes):
            mismatches.append(f"seed {seed}, {found}")
    print(dict(counts))
    assert not mismatches, "\n".join(mismatches)
    assert counts["alike"] >= 0.9 * sum(len(outcomes) for _, outcomes in played)
    return counts
