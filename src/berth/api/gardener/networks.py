"""Address ranges."""

import ipaddress
import re
from functools import lru_cache
from typing import NamedTuple

# ipaddress alone would also take a bare address, a netmask or a zone.
_CIDR = re.compile(r"[0-9a-fA-F:.]{2,45}/[0-9]{1,3}")


class Range(NamedTuple):
    cidr: str
    family: str  # IPv4 or IPv6.
    first: int
    last: int

    def overlaps(self, other: "Range") -> bool:
        return self.family == other.family and self.first <= other.last and other.first <= self.last


@lru_cache(maxsize=4096)
def parse_range(cidr: str) -> Range | None:
    """Host bits are masked. None if it is no CIDR."""
    if not _CIDR.fullmatch(cidr):
        return None
    text, _, length = cidr.partition("/")
    try:
        address = ipaddress.IPv6Address(text) if ":" in text else ipaddress.IPv4Address(text)
    except ValueError:
        return None
    if int(length) > address.max_prefixlen:
        return None
    hosts = (1 << address.max_prefixlen - int(length)) - 1
    return Range(cidr, f"IPv{address.version}", int(address) & ~hosts, int(address) | hosts)
