"""When Helm or Argo CD makes an object that is annotated as a hook."""

from contextlib import suppress
from typing import NamedTuple

from berth.api.codec.documents import Document
from berth.api.codec.wire import AnnotatedMetadata, Wire, decode
from berth.api.errors import FieldError

_HELM, _ARGO = "helm.sh/hook", "argocd.argoproj.io/hook"
_WEIGHTS = "helm.sh/hook-weight", "argocd.argoproj.io/sync-wave"
_STAGES = "pre", "", "post"


class _Annotated(Wire):
    metadata: AnnotatedMetadata


class Hook(NamedTuple):
    """Its events are in lower case, such as pre-upgrade or postsync."""

    events: frozenset[str]
    weight: int

    def runs(self, stage: str, verbs: tuple[str, ...] = ("install", "upgrade")) -> bool:
        """`stage` is "pre", "post", or empty for along with the other objects."""
        return not self.events.isdisjoint((f"{stage}sync", *(f"{stage}-{e}" for e in verbs)))

    @property
    def is_idle(self) -> bool:
        """Whether it is made only for such as a test, a rollback or an uninstall."""
        return not any(map(self.runs, _STAGES))


def hook_of(document: Document) -> Hook | None:
    """One that an API server has stored is an object like any other."""
    if b"/hook" not in bytes(document.data):
        return None
    try:
        meta = decode(document.data, _Annotated).metadata
    except FieldError:
        return None
    notes, weight = meta.annotations, 0
    if meta.uid or not (events := notes.get(_ARGO) or notes.get(_HELM)):
        return None
    for key in _WEIGHTS:
        with suppress(ValueError):
            weight = int(notes.get(key) or "")
    return Hook(frozenset(map(str.strip, events.lower().split(","))), weight)
