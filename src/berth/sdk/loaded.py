"""What was read from files or a live cluster, for the Python API and the command line alike."""

import time
from collections.abc import Iterator
from typing import NamedTuple

from berth.api.errors import Problem
from berth.api.text import plural, some
from berth.offline.inputs.loading import Inputs
from berth.offline.snapshot import without_kueue


class Loaded(NamedTuple):
    """The input, and what every question about it takes for granted."""

    inputs: Inputs
    now: float
    namespace: str  # That of a name which has none.
    is_live: bool

    def warnings(self, needs_kueue: bool = False) -> list[Problem]:
        inputs, queues = self.inputs, self.inputs.queues
        if (needs_kueue or queues.is_in_play) and inputs.lacks_kueue and not queues.objects:
            cluster = "the cluster" if self.is_live else "the snapshot's cluster"
            return [*inputs.warnings, without_kueue(cluster)]
        return inputs.warnings


def loaded(
    inputs: Inputs, now: float | None, namespace: str = "default", is_live: bool = False
) -> Loaded:
    """The time is the one given, or else a snapshot's own, or else the present."""
    moment = next(each for each in (now, inputs.time, time.time()) if each is not None)
    return Loaded(inputs, moment, namespace, is_live)


def unplayed_edits(inputs: Inputs) -> Iterator[Problem]:
    """For the commands that play out no rollout."""
    for key, old in inputs.earlier.items():
        if (new := inputs.apps.get(key)) and not new.job and new.revision != old.revision:
            message = "differs from its earlier copy, but this command replaces no pod that exists"
            yield Problem(f"{new.file}: {key[0]} {key[1]}/{key[2]}", message, "berth diff does")


def notes_on(inputs: Inputs) -> Iterator[str]:
    """What was skipped or given twice, which is often meant."""
    if inputs.skipped:
        kinds = ", ".join(f"{count} {kind}" for kind, count in inputs.skipped.most_common())
        yield f"skipped {inputs.skipped.total()} object(s): {kinds}"
    if files := inputs.skipped_files:
        yield f"skipped {plural(len(files), 'file')} with no Kubernetes object: {some(files)}"
    if unmodelled := [f"{each} ({each.reason})" for each in inputs.unmodelled]:
        yield f"not modelled, and may make pods: {some(unmodelled, 10)}"
    if inputs.replaced:
        yield f"{inputs.replaced} object(s) were given again; the later copy stands"
