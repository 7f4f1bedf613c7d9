"""kube-scheduler's flags, and berth's own. Their defaults are upstream's."""

from typing import Any, NamedTuple

from berth.api.features import FOLLOWED
from berth.config import pflag as as_


class Flag(NamedTuple):
    """One flag of `berth run`."""

    syntax: as_.Syntax
    default: Any
    help: str
    unused: bool = False  # It is accepted, and `help` says why it does nothing.
    field: str = ""  # The field of KubeSchedulerConfiguration that it sets.


def _unused(syntax: as_.Syntax, default: Any, why: str, field: str = "") -> Flag:
    return Flag(syntax, default, why, True, field)


def _sets(field: str, syntax: as_.Syntax, default: Any, help: str) -> Flag:
    return Flag(syntax, default, help, field=field)


_HTTP1 = "berth serves HTTP/1.1 only"
_NO_PROFILER = "berth has no /debug/pprof"
_UNBUFFERED = "berth writes each log line at once"
_ALL_LABELS = "berth keeps every label value"

BERTH_FLAGS = {
    "controllers": Flag(
        as_.LIST, ("pods",), "What to run: pods, admission, annotator, shoots, consolidation."
    ),
    "shadow": Flag(as_.BOOLEAN, False, "Only read, and judge kube-scheduler's or Kueue's work."),
    "from": Flag(as_.FILES, (), "Start as these Talos, kubeadm or acs-engine files say."),
    "talos-version": Flag(as_.TEXT, "", "With --from, the release whose rules apply."),
    "acs-version": Flag(as_.TEXT, "", "The same, for acs-engine."),
}

LOAD_FLAGS = {
    "policy-config-path": Flag(
        as_.FILE, "/etc/kubernetes/policy.yaml", "The annotator's policy, unless --config gives it."
    ),
    "prometheus-address": Flag(as_.TEXT, "", "Prometheus's URL. The annotator needs it."),
    "prometheus-selector": Flag(as_.TEXT, "", 'Label matchers for each query: cluster="a".'),
    "prometheus-auth-bearertoken-file": Flag(as_.FILE, "", "A bearer token for Prometheus."),
    "prometheus-auth-username": Flag(as_.TEXT, "", "A user for basic authentication."),
    "prometheus-auth-password-file": Flag(as_.FILE, "", "That user's password."),
    "prometheus-ca-file": Flag(as_.FILE, "", "The CAs of Prometheus's certificate."),
    "time-zone": Flag(as_.TEXT, "", "The zone of the annotations' stamps. Default: TZ, or UTC."),
    "concurrent-syncs": Flag(as_.INT64, 1, "Nodes that the annotator patches at a time."),
    "health-port": Flag(as_.INT64, 8090, "The annotator's /healthz and /metrics; 0 for none."),
    "binding-heap-size": _unused(as_.INT32, 1024, "berth counts every recent binding"),
}

SECTIONS = {
    "General": {
        "config": Flag(as_.FILES, (), "A configuration file. May be repeated."),
        "master": Flag(as_.TEXT, "", "The API server's URL, in place of the kubeconfig's."),
        "write-config-to": Flag(as_.FILE, "", "Write the configuration in full, and exit."),
        "pod-max-in-unschedulable-pods-duration": Flag(
            as_.DURATION, "5m0s", "How long a rejected pod waits for a change that may help it."
        ),
        "feature-gates": Flag(as_.GATES, (), "kube-scheduler's feature gates."),
        "emulated-version": Flag(
            as_.LIST, (), f"Decide as this version, {FOLLOWED}, and not the server's."
        ),
        "min-compatibility-version": _unused(
            as_.LIST, (), "nothing that berth writes depends on it"
        ),
        "version": Flag(as_.VERSION, False, "Print the version, and exit."),
        "help": Flag(as_.BOOLEAN, False, "Show this message, and exit."),
    },
    "Ignored when --config gives a KubeSchedulerConfiguration": {
        "kubeconfig": _sets(
            "clientConnection.kubeconfig", as_.FILE, "", "Credentials. Leave out inside a pod."
        ),
        "kube-api-qps": _sets(
            "clientConnection.qps",
            as_.REAL,
            50,
            "Requests a second, if this or the burst is given.",
        ),
        "kube-api-burst": _sets("clientConnection.burst", as_.INT32, 100, "Requests in a burst."),
        "kube-api-content-type": _unused(
            as_.TEXT,
            "application/vnd.kubernetes.protobuf",
            "berth speaks JSON",
            "clientConnection.contentType",
        ),
        "profiling": _unused(as_.BOOLEAN, True, _NO_PROFILER, "enableProfiling"),
        "contention-profiling": _unused(
            as_.BOOLEAN, True, _NO_PROFILER, "enableContentionProfiling"
        ),
    },
    "Leader election (each overrides the configuration)": {
        "leader-elect": _sets(
            "leaderElection.leaderElect", as_.BOOLEAN, True, "Act only while holding a Lease."
        ),
        "leader-elect-lease-duration": _sets(
            "leaderElection.leaseDuration", as_.DURATION, "15s", "How long the others wait."
        ),
        "leader-elect-renew-deadline": _sets(
            "leaderElection.renewDeadline", as_.DURATION, "10s", "How long a renewal lets it act."
        ),
        "leader-elect-retry-period": _sets(
            "leaderElection.retryPeriod", as_.DURATION, "2s", "The pause between attempts."
        ),
        "leader-elect-resource-lock": _sets(
            "leaderElection.resourceLock", as_.TEXT, "leases", "The kind of lock."
        ),
        "leader-elect-resource-name": _sets(
            "leaderElection.resourceName", as_.TEXT, "kube-scheduler", "The Lease's name."
        ),
        "leader-elect-resource-namespace": _sets(
            "leaderElection.resourceNamespace", as_.TEXT, "kube-system", "The Lease's namespace."
        ),
    },
    "Secure port": {
        "bind-address": Flag(as_.ADDRESS, "0.0.0.0", "The address to listen on."),
        "secure-port": Flag(as_.INT64, 10259, "The port for health and metrics; 0 for none."),
        "cert-dir": Flag(as_.TEXT, "", "A folder to keep the self-signed certificate in."),
        "tls-cert-file": Flag(as_.FILE, "", "The serving certificate, then its chain."),
        "tls-private-key-file": Flag(as_.FILE, "", "Its key."),
        "tls-sni-cert-key": Flag(
            as_.KEY_PAIRS, (), "A certificate for some names. May be repeated."
        ),
        "tls-cipher-suites": Flag(as_.LIST, (), "The suites of TLS 1.2, by their IANA names."),
        "tls-curve-preferences": Flag(as_.INT32S, (), "The key exchanges allowed, by IANA number."),
        "tls-min-version": Flag(as_.TEXT, "", "VersionTLS12 or VersionTLS13."),
        "permit-port-sharing": Flag(as_.BOOLEAN, False, "Set SO_REUSEPORT."),
        "permit-address-sharing": _unused(as_.BOOLEAN, False, "SO_REUSEADDR is always set"),
        "disable-http2-serving": _unused(as_.BOOLEAN, False, _HTTP1),
        "http2-max-streams-per-connection": _unused(as_.INT64, 0, _HTTP1),
    },
    "Authentication on the secure port": {
        "authentication-kubeconfig": Flag(as_.FILE, "", "Credentials for TokenReviews."),
        "authentication-skip-lookup": Flag(as_.BOOLEAN, False, "Do not read the cluster's CAs."),
        "authentication-tolerate-lookup-failure": Flag(
            as_.BOOLEAN, True, "Start even if they cannot be read."
        ),
        "authentication-token-webhook-cache-ttl": Flag(
            as_.DURATION, "10s", "How long a TokenReview is kept."
        ),
        "client-ca-file": Flag(as_.FILE, "", "The CAs of client certificates."),
        "requestheader-client-ca-file": Flag(as_.FILE, "", "The CAs of front proxies."),
        "requestheader-allowed-names": Flag(as_.LIST, (), "Their common names. Default: any."),
        "requestheader-username-headers": Flag(
            as_.LIST, ("x-remote-user",), "Where a front proxy puts the user's name."
        ),
        "requestheader-uid-headers": Flag(as_.LIST, (), "Where it puts the UID."),
        "requestheader-group-headers": Flag(
            as_.LIST, ("x-remote-group",), "Where it puts the groups."
        ),
        "requestheader-extra-headers-prefix": Flag(
            as_.LIST, ("x-remote-extra-",), "Where it puts the rest."
        ),
    },
    "Authorization on the secure port": {
        "authorization-kubeconfig": Flag(as_.FILE, "", "Credentials for SubjectAccessReviews."),
        "authorization-always-allow-paths": Flag(
            as_.LIST, ("/healthz", "/readyz", "/livez"), "Paths open to all. May end in *."
        ),
        "authorization-webhook-cache-authorized-ttl": Flag(
            as_.DURATION, "10s", "How long a yes is kept."
        ),
        "authorization-webhook-cache-unauthorized-ttl": Flag(
            as_.DURATION, "10s", "How long a no is kept."
        ),
    },
    "Metrics": {
        "disabled-metrics": Flag(as_.LIST, (), "Metrics to leave out."),
        "allow-metric-labels": _unused(as_.PAIRS, (), _ALL_LABELS),
        "allow-metric-labels-manifest": _unused(as_.FILE, "", _ALL_LABELS),
        "show-hidden-metrics-for-version": _unused(as_.TEXT, "", "berth hides no metric"),
    },
    "Logs": {
        "v": Flag(as_.LEVEL, 0, "From 2 up, log each decision; from 6 up, each request."),
        "logging-format": Flag(as_.TEXT, "text", "text or json."),
        "log-text-split-stream": Flag(as_.BOOLEAN, False, "Send all but errors to stdout."),
        "log-json-split-stream": Flag(as_.BOOLEAN, False, "The same, for JSON."),
        "vmodule": _unused(as_.LEVELS, (), "it names kube-scheduler's source files"),
        "log-flush-frequency": _unused(as_.DURATION, "5s", _UNBUFFERED),
        "log-text-info-buffer-size": _unused(as_.SIZE, False, _UNBUFFERED),
        "log-json-info-buffer-size": _unused(as_.SIZE, False, _UNBUFFERED),
    },
}

UPSTREAM_FLAGS = {name: flag for flags in SECTIONS.values() for name, flag in flags.items()}
FLAGS = BERTH_FLAGS | LOAD_FLAGS | UPSTREAM_FLAGS
