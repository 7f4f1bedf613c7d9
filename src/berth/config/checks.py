"""Small checks that the configuration and its plugin args share."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from berth.api.errors import FieldError

_UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0}
_PART = rf"(\d+(?:\.\d*)?|\.\d+)({'|'.join(_UNITS)})"


class Findings(list[FieldError]):
    """Collects errors, so that one run reports them all."""

    def require(self, holds: object, field: str, message: str, hint: str = "") -> None:
        if not holds:
            self.append(FieldError(field, message, hint))

    @contextmanager
    def under(self, field: str) -> Iterator["Findings"]:
        """Gathers what is found or raised in the block, as fields below `field`."""
        inner = Findings()
        try:
            yield inner
        except FieldError as error:
            inner.append(error)
        self.extend(error.under(field) for error in inner)

    def require_range(self, value: int, low: int, high: int, field: str) -> None:
        self.require(low <= value <= high, field, f"{value} is not in valid range [{low}-{high}]")


def parse_duration(text: str, field: str) -> float:
    """Seconds, from Go's notation."""
    if not re.fullmatch(rf"[+-]?(0|({_PART})+)", text):
        raise FieldError(field, f'"{text}" is not a duration', "write it as 15s, 500ms or 1m30s")
    seconds = sum(float(number) * _UNITS[unit] for number, unit in re.findall(_PART, text))
    return -seconds if text.startswith("-") else seconds
