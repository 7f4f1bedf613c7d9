"""A trial: changes to the cluster that are made in order to ask a question, and then undone.

kube-scheduler copies a NodeInfo for this, and the cluster autoscaler forks its ClusterSnapshot.
berth changes the one state, so that every plugin and cache sees the change, and changes it back.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Self, TypeAlias

from msgspec.structs import replace

from berth.api.codec.kind import Auxiliary
from berth.api.core.node import Node
from berth.api.core.pod import Pod
from berth.pods.cache.state import ClusterState, VictimScope
from berth.pods.cache.views import Row
from berth.pods.framework.fit_error import FitError
from berth.pods.framework.interface import Reservation

# Finds the pod a node, the named one if there is a name, and reserves what it needs there.
Reserve: TypeAlias = Callable[[Pod, str], tuple[Row, tuple[Reservation, ...]] | FitError]


class Trial:
    """Comes from `PodEngine.trial`, for a `with` block, at whose end it is undone unless kept.

    An undone trial wakes no pod and alters no later decision, not even between nodes or victims
    that tie. Trials nest. Only the innermost may be changed, and until all have ended the engine
    may be asked questions, but told nothing.
    """

    def __init__(
        self,
        state: ClusterState,
        stack: list["Trial"],
        reserve: Reserve,
        on_kept: Callable[[list[Pod], list[Pod]], None] | None = None,
    ) -> None:
        """`on_kept` is given the pods that an outermost trial has removed and added for good."""
        self._state, self._stack, self._reserve, self._on_kept = state, stack, reserve, on_kept

    def __enter__(self) -> Self:
        self._added: dict[str, tuple[Reservation, ...]] = {}  # By the pod's uid.
        self._removed: dict[str, Pod] = {}
        self._pod_orders: dict[str, tuple[str, ...]] = {}  # By node: it breaks victims' ties.
        self._undo_steps: list[Callable[[], object]] = []  # For all that is not a pod.
        self._is_kept = False
        self._victim_scope = self._state.victim_scope
        self._stack.append(self)
        self._state.is_in_trial = True
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        self._stack.pop()
        self.limit_victims(self._victim_scope)
        is_kept = self._is_kept and error is None
        if not is_kept:
            self._undo()
        self._state.is_in_trial = bool(self._stack)
        if is_kept and self._stack:
            self._stack[-1]._take_over(self)  # noqa: SLF001
        elif is_kept and self._on_kept is not None:
            added = [self._state.placed[uid] for uid in self._added]
            self._on_kept(list(self._removed.values()), added)

    def keep(self) -> None:
        """Unless the block raises, the changes pass to the enclosing trial, or to the cluster."""
        self._is_kept = True

    def place(self, pod: Pod, on: str = "") -> str | FitError:
        """Schedules a pod, on the named node or on any, and gives the node's name.

        Its volumes and devices are reserved, so no later pod gets them.
        """
        if pod.uid in self._state.placed:
            raise ValueError(f"{pod} is already placed")
        if isinstance(found := self._reserve(pod, on), FitError):
            return found
        row, reservations = found
        self.add(replace(pod, node_name=row.node.name), reservations)
        return row.node.name

    def add(self, pod: Pod, reservations: tuple[Reservation, ...] = ()) -> None:
        """Counts a pod on its `node_name`, whether it fits or not."""
        self._state.place(pod)
        self._added[pod.uid] = reservations

    def remove(self, *uids: str) -> list[str]:
        """Takes pods off their nodes, and gives those that were on one.

        Their claims stay bound and allocated, as after an eviction, unless this trial placed them.
        """
        state = self._state
        found = [uid for uid in dict.fromkeys(uids) if uid in state.placed]
        for uid in found:
            node = state.placed[uid].node_name
            if node not in self._pod_orders:
                self._pod_orders[node] = tuple(state.pods_on(node))
            self._note_removal(state.unplace(uid))
        return found

    def put_back(self, uids: Iterable[str]) -> None:
        """Undoes `remove`, for pods that were there before the trial."""
        for uid in uids:
            self._state.place(self._removed.pop(uid))

    def add_node(self, node: Node) -> None:
        """It replaces any node of that name, and takes over its pods."""
        state = self._state
        old = row.node if (row := state.nodes.by_name.get(node.name)) else None
        state.set_node(node)
        self._undo_steps.append(
            partial(state.set_node, old) if old else partial(state.remove_node, node.name)
        )

    def remove_node(self, name: str) -> list[Pod]:
        """Removes its pods too, and gives them."""
        state = self._state
        row = state.nodes.by_name[name]
        pods = list(row.pods.values())
        self.remove(*row.pods)
        self._undo_steps.append(partial(state.restore_node, row, tuple(state.nodes.by_name)))
        state.remove_node(name)
        return pods

    def add_object(self, obj: Auxiliary) -> None:
        """For a claim, a volume, a ResourceSlice or the like, that the cluster does not have."""
        self.replace_object(None, obj)

    def replace_object(self, old: Auxiliary | None, new: Auxiliary | None) -> None:
        """For two versions of one claim or the like. None is for when it does not exist."""
        if (either := new or old) is not None:
            self._state.learn(either, exists=new is not None)
            self._undo_steps.append(partial(self._state.learn, old or either, old is not None))

    def on_undo(self, step: Callable[[], object]) -> None:
        """For a change that the trial does not see, such as a tracker's own, or a draw."""
        self._undo_steps.append(step)

    def limit_victims(self, scope: VictimScope) -> None:
        """Says which pods preemption may propose, until the trial ends, kept or not."""
        if self._state.victim_scope is not scope:
            self._state.victim_scope = scope
            self._state.version += 1

    def _note_removal(self, pod: Pod) -> None:
        if pod.uid in self._added:
            for reservation in self._added.pop(pod.uid):
                reservation.release()
                self._state.version += 1
        else:
            self._removed[pod.uid] = pod

    def _take_over(self, inner: "Trial") -> None:
        for pod in inner._removed.values():  # noqa: SLF001
            self._note_removal(pod)
        self._added |= inner._added  # noqa: SLF001
        self._pod_orders = inner._pod_orders | self._pod_orders  # noqa: SLF001
        self._undo_steps += inner._undo_steps  # noqa: SLF001

    def _undo(self) -> None:
        state = self._state
        for uid in reversed(tuple(self._added)):
            self._note_removal(state.unplace(uid))
        for step in reversed(self._undo_steps):
            step()
        self.put_back(tuple(self._removed))
        for node, order in self._pod_orders.items():
            pods = state.pods_on(node)
            for uid in order:
                if uid in pods:
                    pods[uid] = pods.pop(uid)
