"""Keeps a hold for every pod that a Workload with quota lacks, and seats the pods that come.

When the room for any of them is lost, the rest are placed again or the whole Workload is evicted.
"""

import math
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from berth.admission.charges import held_admission
from berth.admission.entry import Entry, Ouster
from berth.admission.gangs.casting import Role, role_of
from berth.admission.gangs.gang import Gang
from berth.admission.gangs.roster import Party, is_running, kind_of, parties_of, parties_of_pod
from berth.admission.gangs.stage import Stage, shortage
from berth.api.kueue import names
from berth.api.kueue.workload import Workload
from berth.api.pod import Pod
from berth.pods.gangs.batches import Batch, NoRoom, Placement
from berth.pods.gangs.placer import bulk


class _Kept:
    def __init__(self, gang: Gang, has_fitted: bool) -> None:
        self.gang, self.entry = gang, gang.entry
        self.parties = parties_of(gang.entry.workload)
        self.roles: dict[str, Role] = {}
        self.met: set[str] = set()  # The roles of which a real pod has been tried.
        # One that another admitted, or that has not been tried yet, is never evicted for room.
        self.has_fitted = has_fitted
        self.was_whole = self.has_lapsed = False
        self.doubt: Ouster | None = None  # Why its holds must be tried again.
        self.tried_at = -1  # By the count of changes that the pod engine has seen.


_LOST = Ouster("NodeFailures", "Its pods no longer fit on nodes")


class Keeper:
    def __init__(
        self, stage: Stage, misfits: dict[str, str], oust: Callable[[Entry, Ouster], None]
    ) -> None:
        self._stage, self._misfits, self._oust = stage, misfits, oust
        self._holds, self._casting = stage.pods.holds, stage.casting
        self._kept: dict[str, _Kept] = {}
        self._by_party: dict[Party, _Kept] = {}
        self._holding: dict[str, _Kept] = {}  # At least those that have holds.
        self._due: dict[str, _Kept] = {}

    @property
    def is_due(self) -> bool:
        return bool(self._due)

    def gang_of(self, entry: Entry) -> Gang | None:
        return self._kept[entry.uid].gang if entry.uid in self._kept else None

    def is_checked(self, entry: Entry) -> bool:
        return entry.uid in self._kept and self._kept[entry.uid].has_fitted

    def keep(self, entry: Entry, gang: Gang | None = None) -> None:
        """The Workload has quota. A gang is given by the trial that has just let it in."""
        if (kept := self._kept.get(entry.uid)) is None:
            has_fitted = gang is not None or _was_checked(entry.workload)
            kept = _Kept(Gang(entry, self._holds) if gang is None else gang, has_fitted)
            self._kept[entry.uid] = self._holding[entry.uid] = kept
            self._by_party |= dict.fromkeys(kept.parties, kept)
        self._due[entry.uid] = kept
        if entry.is_evicted:
            kept.gang.release()

    def drop(self, entry: Entry) -> None:
        if (kept := self._kept.pop(entry.uid, None)) is not None:
            kept.gang.release()
            for index in self._holding, self._due, self._misfits:
                index.pop(entry.uid, None)
            for party in kept.parties:
                if self._by_party.get(party) is kept:
                    del self._by_party[party]

    def deadline(self, entry: Entry) -> float:
        """When the holds of a Workload that awaits an admission check are given up."""
        kept = self._kept.get(entry.uid)
        is_running_out = kept and not kept.has_lapsed and _awaits_checks(entry)
        return entry.reserved_at + self._stage.bookings.lifetime if is_running_out else math.inf

    def lapse(self, entry: Entry) -> None:
        kept = self._kept[entry.uid]
        kept.has_lapsed = True
        kept.gang.release()

    def doubt_holds(self) -> None:
        for uid, kept in list(self._holding.items()):
            if len(kept.gang):
                self._doubt(kept, _LOST)
            else:
                del self._holding[uid]

    def review(self, everything: bool) -> None:
        self._due |= self._kept if everything else {uid: self._kept[uid] for uid in self._misfits}

    def catch_up(self) -> None:
        """Where many lack holds at once, as after a restart, the largest pods choose first."""
        lacking = []
        while self._due:
            kept = self._due.popitem()[1]
            if (batches := self._lacks(kept)) is not None:
                size = max((bulk(each.pod) for each in batches), default=())
                lacking.append((kept.has_fitted, size, kept))
        lacking.sort(key=lambda each: each[:2], reverse=True)
        for *_, kept in lacking:
            self._reseat(kept, packs=len(lacking) > 1)

    def notice(self, pod: Pod) -> None:
        old, new = self._stage.roster.notice(pod)
        if (kept := self._kept_for(new or old)) is None or kept.entry.is_evicted:
            return
        if old and new and is_running(old) and new.being_preempted > old.being_preempted:
            if self._roles(kept):
                message = f"Its pod {pod} was preempted by a pod of higher priority"
                self._oust(kept.entry, Ouster("Preempted", message))
        elif is_running(old) != is_running(new):
            if old is not None and is_running(old):
                self._keep_room_of(old, kept)
            self._due[kept.entry.uid] = kept
            self._stage.wake_driver()

    def expects(self, pod: Pod) -> bool:
        return self._kept_for(pod) is not None

    def hold_for(self, pod: Pod) -> Pod | None:
        kept = self._kept_for(pod)
        if kept is None or (name := role_of(kept.entry.workload, pod)) not in kept.roles:
            return None
        return kept.gang.seat(self._casting.tag_of(pod, name, kept.roles[name]), pod.name)

    def seat(self, pod: Pod) -> Pod | str | None:
        if (kept := self._kept_for(pod)) is None:
            return None
        entry, name = kept.entry, role_of(kept.entry.workload, pod)
        if name not in kept.roles:
            self._roles(kept)
        if name not in kept.roles or not kept.has_fitted:
            return None
        if name not in kept.met and not entry.is_evicted:
            kept.met.add(name)
            self._casting.meet(entry, name, kept.roles[name], pod)
            if len(kept.gang) > 1:  # Before any is bound, all are tried as they really are.
                kept.doubt = kept.doubt or _LOST
        if kept.doubt is None and (hold := self._claim(kept, pod)):
            return hold
        own = self.hold_for(pod)
        is_current = kept.tried_at == self._stage.pods.queue.stirrings and kept.doubt is None
        if not (entry.is_evicted or (is_current and own and own.name == pod.name)):
            self._reseat(kept)
            if hold := self._claim(kept, pod):
                return hold
        if entry.is_evicted:
            return f"Workload {entry.workload} is being evicted"
        if (own := self.hold_for(pod)) is None:
            return None  # It is one more than the Workload has quota for.
        return self._holds.refusal_of(pod) or f"waiting for its room on {own.node_name} to be free"

    def displace(self, hold: Pod, by: Pod) -> None:
        if hold.workload in self._stage.bookings.by_uid:
            self._stage.bookings.cancel(hold.workload)
        elif (kept := self._kept.get(hold.workload)) is not None:
            kept.gang.give_up(hold, wakes=True)
            self._doubt(kept, Ouster("Preempted", f"Pod {by} took the room that was held for it"))

    def _kept_for(self, pod: Pod | None) -> _Kept | None:
        found = map(self._by_party.get, parties_of_pod(pod) if pod and self._kept else ())
        return next(filter(None, found), None)

    def _doubt(self, kept: _Kept, why: Ouster) -> None:
        kept.doubt, self._due[kept.entry.uid] = why, kept
        self._stage.wake_driver()

    def _roles(self, kept: _Kept) -> dict[str, Role]:
        admission = held_admission(kept.entry.workload) or kept.entry.reserving
        kept.roles = self._casting.roles(kept.entry, admission) if admission else {}
        return kept.roles

    def _keep_room_of(self, gone: Pod, kept: _Kept) -> None:
        """At once, or another pod would take the room before the next of this job has come."""
        workload = kept.entry.workload
        role = kept.roles.get(name := role_of(workload, gone))
        if role is not None and kept.has_fitted and kind_of(workload) in ("Job", "Group"):
            hold = self._holds.keep_room_of(replace(gone, workload=kept.entry.uid))
            kept.gang.add(self._casting.tag_of(gone, name, role), hold)
            self._holding[kept.entry.uid] = kept

    def _wanted(self, kept: _Kept) -> list[Batch]:
        entry, workload = kept.entry, kept.entry.workload
        if entry.is_evicted or (kept.has_lapsed and _awaits_checks(entry)):
            return []
        # Of a job that berth does not watch, it cannot tell which pods will be replaced.
        is_up = kept.was_whole or workload.status.condition("PodsReady") is not None
        return self._casting.batches(entry, self._roles(kept), is_up and not kind_of(workload))

    def _lacks(self, kept: _Kept) -> list[Batch] | None:
        """Its pods with no node, if their holds are not in order."""
        batches = self._wanted(kept)
        if batches and not (kept.gang.trim_to(batches) and kept.doubt is None):
            return batches
        if not batches:
            kept.gang.release()
            kept.doubt = None
            self._misfits.pop(kept.entry.uid, None)
            if kept.roles and kept.entry.is_admitted:
                kept.was_whole = kept.has_fitted = True
        return None

    def _reseat(self, kept: _Kept, packs: bool = False) -> None:
        entry, stage = kept.entry, self._stage
        why, kept.doubt = kept.doubt or _LOST, None
        batches = self._wanted(kept)
        found = self._place(kept, batches, packs)
        if isinstance(found, NoRoom) and kept.has_fitted and self._has_started(kept):
            # A pod that has left may have finished. Only one that has come proves a need.
            batches = self._casting.batches(entry, kept.roles, only_pending=True)
            found = self._place(kept, batches, packs)
        if isinstance(found, Placement):
            stage.settle(kept.gang, found)
            kept.has_fitted |= bool(kept.roles)
            self._holding[entry.uid] = kept
            self._misfits.pop(entry.uid, None)
        elif kept.has_fitted:
            self._oust(entry, why._replace(message=f"{why.message}: {shortage(found, batches)}"))
        else:
            self._misfits[entry.uid] = shortage(found, batches)
        kept.tried_at = stage.pods.queue.stirrings

    def _has_started(self, kept: _Kept) -> bool:
        pods = self._stage.roster.pods_of(kept.entry.workload)
        return kept.was_whole or any(map(is_running, pods))

    def _place(self, kept: _Kept, batches: list[Batch], packs: bool) -> Placement | NoRoom:
        stage, gang = self._stage, kept.gang
        placer, hints = stage.pods.placer, gang.hints(batches)
        with self._holds.lift() as lift:
            lift.take((*gang.uids(), *stage.bookings.on(gang.nodes())))
            found = placer.place(batches, hints, packs=packs)
            if isinstance(found, NoRoom) and kept.has_fitted:
                if lift.take((*stage.leaving(), *self._earmarked())):
                    found = placer.place(batches, hints, packs=packs)
                if isinstance(found, NoRoom) and stage.outranks_any_pod(batches):
                    by_force = placer.place(batches, hints, preempts=True)
                    found = by_force if isinstance(by_force, Placement) else found
        return found

    def _earmarked(self) -> Iterator[str]:
        return (uid for each in self._stage.bookings.earmarks() for uid in each.gang.uids())

    def _claim(self, kept: _Kept, pod: Pod) -> Pod | None:
        if (hold := self.hold_for(pod)) is None:
            return None
        with self._holds.lift() as lift:
            lift.take((hold.uid, *self._stage.bookings.on([hold.node_name])))
            if not self._holds.fits_on(pod, hold.node_name):
                return None
        kept.gang.give_up(hold, wakes=hold.usage != pod.usage)
        return hold


def _was_checked(workload: Workload) -> bool:
    """The mark of an earlier reservation may have been left by Kueue, which does not know it."""
    mark, reserved = map(workload.status.condition, (names.NODES_CHECKED, "QuotaReserved"))
    return mark is not None and reserved is not None and mark.since >= reserved.since


def _awaits_checks(entry: Entry) -> bool:
    checks = entry.workload.status.admission_checks
    return not entry.is_admitted and any(each.state != "Ready" for each in checks)
