"""Which proxy the environment names for a URL, by Go's rules.

urllib's differ where it matters here: NO_PROXY usually lists a cluster's networks as CIDRs.
"""

import ipaddress
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import SplitResult


def proxy_for(url: SplitResult, environment: Mapping[str, str]) -> str:
    def variable(name: str) -> str:
        return environment.get(name.upper()) or environment.get(name, "")

    host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
    exempt = ("127.0.0.0/8", "::1", *variable("no_proxy").lower().split(","))
    if host == "localhost" or any(_covers(entry.strip(), host, port) for entry in exempt):
        return ""
    return variable(f"{url.scheme}_proxy")


def _covers(entry: str, host: str, port: int) -> bool:
    if entry.count(":") == 1 or "]:" in entry:
        entry, _, only_port = entry.rpartition(":")
        if only_port not in ("", str(port)):
            return False
    if entry == "*":
        return True
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        domain = entry.removeprefix("*")
        return bool(domain) and (host == domain or host.endswith(f".{domain.removeprefix('.')}"))
    with suppress(ValueError):
        return address in ipaddress.ip_network(entry.strip("[]"), strict=False)
    return False
