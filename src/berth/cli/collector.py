"""Spares the garbage collector the objects that stay for good."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused(threshold: int | None = None) -> Iterator[None]:
    """For importing and loading, which make no garbage: collecting would only walk their objects.

    `threshold` is how many new objects set off a collection from then on.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if threshold is not None:
            gc.set_threshold(threshold)
        gc.enable()
