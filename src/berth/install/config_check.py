"""`berth config check`: hands each document to the code that would read it."""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from berth.api.codec.documents import Document
from berth.api.errors import FieldError, InputError, Problem
from berth.api.features import DEFAULT_VERSION, features_of
from berth.api.text import plural, some
from berth.cluster.wiring import configure
from berth.config import consolidation, crane, gardener, job_kinds, kueue
from berth.config.flags.parsing import Flags
from berth.config.scheduler import schema
from berth.install.launch.rendering import render_anyway
from berth.install.launch.review import review
from berth.install.launch.sources import Source, Versions
from berth.kube.cluster_reader import open_cluster
from berth.live.annotator.check import Coverage, check_metrics
from berth.live.annotator.matching import TARGET, parse_target
from berth.live.annotator.prometheus import Prometheus

_KINDS = (schema.KIND, kueue.KIND, job_kinds.KIND, crane.KIND, gardener.KIND, consolidation.KIND)


def findings_in(
    sources: Sequence[Source],
    versions: Versions,
    options: Mapping[str, str],
    tell: Callable[[str], None],
    kubernetes: str = "",
) -> list[Problem]:
    """`tell` is given what Prometheus has for each metric, if `options` has its address.

    Raises InputError for a bad option, or a document that is no configuration at all.
    """
    has_installer = any(each.installer for each in sources)
    launched = [
        each for each in sources if each.installer or (has_installer and each.kind == schema.KIND)
    ]
    documents = [each.document() for each in sources if each not in launched]
    unknown = FieldError("kind", "is not a configuration", f"berth reads {', '.join(_KINDS)}")
    if strays := [each.problem(unknown) for each in documents if each.kind not in _KINDS]:
        raise InputError(*strays)
    prometheus = None
    if options["prometheus_address"]:
        if all(each.kind != crane.KIND for each in documents):
            raise InputError(Problem("--prometheus-address", f"needs a {crane.KIND} to check"))
        flags = Flags({name.replace("_", "-"): value for name, value in options.items()})
        prometheus = Prometheus(flags)

    features = features_of(kubernetes or DEFAULT_VERSION)

    def check(document: Document) -> Iterator[Problem]:
        if document.kind == crane.KIND:
            policy = crane.load_policy(document)
            yield from policy.warnings
            if prometheus is not None:
                metrics = [name for name, _ in policy.periods]
                yield from _check_metrics(prometheus, metrics, options, tell)
        elif document.kind == kueue.KIND:
            yield from kueue.load_admission_config(document).warnings
        elif document.kind == job_kinds.KIND:
            job_kinds.register_job_kinds(document)
        elif document.kind == consolidation.KIND:
            consolidation.load_consolidation_config(document)
        elif document.kind == gardener.KIND:
            yield from gardener.load_gardener_config(document).warnings
        else:
            yield from configure(document, None, features).warnings

    checks = [_check_launch(launched, versions, kubernetes)] if launched else []
    checks += map(check, documents)
    return [finding for each in checks for finding in _caught(each)]


def _caught(findings: Iterable[Problem]) -> Iterator[Problem]:
    try:
        yield from findings
    except InputError as error:
        yield from error.problems


def _check_launch(
    sources: Sequence[Source], versions: Versions, kubernetes: str
) -> Iterator[Problem]:
    yield from review(render_anyway(sources, versions), configure, kubernetes)


def _check_metrics(
    prometheus: Prometheus,
    metrics: list[str],
    options: Mapping[str, str],
    tell: Callable[[str], None],
) -> Iterator[Problem]:
    with open_cluster(options["kubeconfig"], options["context"]) as cluster:
        targets = list(map(parse_target, cluster.objects(TARGET)))
    for each in asyncio.run(check_metrics(prometheus, metrics, targets)):
        if not each.error:
            matched = len(targets) - len(each.unmatched) - len(each.not_finite)
            nodes = f"{matched:,} of {plural(len(targets), 'node')} matched"
            tell(f"{each.metric}: {len(each.instances):,} series, {nodes}")
        yield from _findings(each)


def _findings(found: Coverage) -> Iterator[Problem]:
    if found.error:
        yield Problem(found.metric, found.error)
    elif not found.instances:
        hint = "are the recording rules installed? berth manifests --recording-rules prints them"
        unmatched = f"; unmatched: {some([each.name for each in found.unmatched], 10)}"
        message = "Prometheus has no such series" + (unmatched if found.unmatched else "")
        yield Problem(found.metric, message, hint)
    elif found.unmatched:
        first, hint = found.unmatched[0], "is node-exporter scraped there?"
        if found.strays:
            strays = some([f'"{each}"' for each in found.strays])
            hint = f"for {first.name}, instance must be {' or '.join(first.hosts)}; found {strays}"
        names = some([each.name for each in found.unmatched], 10)
        yield Problem(found.metric, f"no series matches {names}", hint)
    if found.not_finite:
        names = some([each.name for each in found.not_finite], 10)
        yield Problem(found.metric, f"is NaN or Inf on {names}", "look at the exporter there")
