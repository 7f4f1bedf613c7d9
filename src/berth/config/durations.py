"""Go's notation for durations."""

import re

from berth.api.errors import FieldError

_UNITS = {"ns": 1e-9, "ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0}
_UNITS |= dict.fromkeys(("us", "\N{MICRO SIGN}s", "\N{GREEK SMALL LETTER MU}s"), 1e-6)
_PART = rf"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_UNITS)})"
_LONGEST = 2**63 / 1e9


def parse_duration(text: str, field: str) -> float:
    """In seconds."""
    seconds = sum(float(number) * _UNITS[unit] for number, unit in re.findall(_PART, text))
    if not re.fullmatch(rf"[+-]?(0|({_PART})+)", text) or seconds >= _LONGEST:
        raise FieldError(field, f'"{text}" is not a duration', "write it as 15s, 500ms or 1m30s")
    return -seconds if text.startswith("-") else seconds


def format_duration(seconds: float) -> str:
    sign, nanos = "-" * (seconds < 0), round(abs(seconds) * 1e9)
    for unit, digits in ("ns", 0), ("\N{MICRO SIGN}s", 3), ("ms", 6):
        if 0 < nanos < 10 ** (digits + 3):
            return f"{sign}{_decimal(nanos, digits)}{unit}"
    minutes, nanos = divmod(nanos, 60 * 10**9)
    larger = f"{minutes // 60}h" * (minutes >= 60) + f"{minutes % 60}m" * (minutes > 0)
    return f"{sign}{larger}{_decimal(nanos, 9)}s"


def _decimal(number: int, digits: int) -> str:
    whole, fraction = divmod(number, 10**digits)
    return f"{whole}.{fraction:0{digits}}".rstrip("0").rstrip(".")
