"""Short ways through berth's front doors."""

import gc
import json

from click.testing import CliRunner

from berth.api.codec.documents import read_documents
from berth.api.dra.claims import CLAIM_TEMPLATE
from berth.api.features import OLDEST, features_of
from berth.cli.main import berth
from berth.cluster.explain.pod import explain_pod
from berth.cluster.wiring import configure, run_options
from berth.config.flags.parsing import parse_flags
from berth.config.scheduler.schema import KIND
from berth.offline.inputs.loading import Loader
from berth.offline.inputs.version import Asked
from berth.offline.simulation import prepare, simulate
from berth.pods.engine import KINDS

PARSERS = {kind.name: kind.parse for kind in (*KINDS, CLAIM_TEMPLATE)}


def parse(manifest):
    return PARSERS[manifest["kind"]](json.dumps(manifest).encode())


def config_of(manifest, version=OLDEST, gates=None):
    document = next(read_documents("config", json.dumps(manifest).encode()))
    return configure(document, None, features_of(version, gates))


def load(*objects, version=OLDEST, gates=None):
    loader = Loader(Asked(version, [f"{name}={on}" for name, on in (gates or {}).items()]))
    loader.add_all(read_documents("test.json", json.dumps(objects).encode()))
    return loader.finish()


def outcomes(*objects, seed=0, **following):
    return {each.pod.name: each for each in simulate(load(*objects, **following), 0, seed).outcomes}


def placements(*objects, seed=0, **following):
    return {name: each.node for name, each in outcomes(*objects, seed=seed, **following).items()}


def explanations(*objects, **following):
    prepared = prepare(load(*objects, **following))
    return {pod.name: explain_pod(prepared.engine, pod) for pod in prepared.pending}


def run_cli(*arguments, stdin=None):
    thresholds = gc.get_threshold()
    try:
        return CliRunner().invoke(berth, list(map(str, arguments)), stdin, catch_exceptions=False)
    finally:  # A command tunes the collector for a process that is about to end.
        gc.unfreeze()
        gc.set_threshold(*thresholds)


def options_of(*words, version=OLDEST):
    return run_options(parse_flags(map(str, words)), {KIND, "Other"}, None, version)
