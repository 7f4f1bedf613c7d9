"""Which Kubernetes an offline run follows."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import field

from berth.api.codec.documents import Document
from berth.api.codec.wire import Wire, decode
from berth.api.errors import InputError, Problem
from berth.api.feature_gates import VERSIONS
from berth.api.features import DEFAULT_VERSION, OLDEST, Features, minor_version, nearest_version
from berth.config.checks import Findings
from berth.config.features import read_features


class Asked(NamedTuple):
    """--kubernetes-version, and the items of --feature-gates and --enable-admission-plugins."""

    version: str = ""
    gates: Sequence[str] = ()
    admission_plugins: Sequence[str] = ()


BY_DEFAULT = Asked()


class _NodeInfo(Wire):
    kubelet_version: str = ""


class _NodeStatus(Wire):
    node_info: _NodeInfo = field(default_factory=_NodeInfo)


class _Node(Wire):
    status: _NodeStatus = field(default_factory=_NodeStatus)


class VersionChoice:
    """The version is the one asked for, else the server's, else the newest kubelet's."""

    def __init__(self, asked: Asked) -> None:
        if asked.version and asked.version not in VERSIONS:
            message = f"{asked.version!r} is not a version that berth follows"
            hint = f"choose from {', '.join(VERSIONS)}"
            raise InputError(Problem("the Kubernetes version", message, hint))
        self._asked = asked
        self._server = ""
        self._kubelets: set[str] = set()

    def add_server(self, version: str) -> None:
        """A snapshot that names none is from a berth that followed only the oldest."""
        self._server = version or OLDEST

    def add_node(self, document: Document) -> None:
        if not (self._asked.version or self._server):
            self._kubelets.add(decode(document.data, _Node).status.node_info.kubelet_version)

    def choose(self) -> tuple[Features, list[Problem]]:
        """Also gives a warning, if the cluster's version is one that berth does not know."""
        kubelets = [(minor, each) for each in self._kubelets if (minor := minor_version(each))]
        if self._asked.version:
            whose, reported = "", self._asked.version
        elif self._server:
            whose, reported = "the API server's", self._server
        elif kubelets:
            whose, reported = "the newest kubelet's", max(kubelets)[1]
        else:
            whose, reported = "", DEFAULT_VERSION
        version, warning = nearest_version(reported)
        found = Findings()
        with found.under("--feature-gates") as inner:
            features = read_features(version, self._asked.gates, inner)
        if found:
            raise InputError(*(error.located() for error in found))
        return features, [Problem(f"{whose} version, {reported}", warning)] if warning else []
