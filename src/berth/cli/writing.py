"""Writes a file whole, or not at all."""

import gzip
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO


@contextmanager
def whole_file(path: str) -> Iterator[IO[bytes] | gzip.GzipFile]:
    """The path "-" is standard output. A name that ends in .gz is gzipped."""
    if path == "-":
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    try:
        with _replacing(Path(path)) as file:
            if not path.lower().endswith(".gz"):
                yield file
                return
            with gzip.GzipFile("", "wb", compresslevel=6, fileobj=file) as zipped:
                yield zipped
    except OSError as error:  # Its own message would name the temporary file.
        raise OSError(f"{path}: cannot be written: {error.strerror or error}") from None


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    if path.exists() and not path.is_file():  # A pipe or a device must stay what it is.
        with open(path, "wb") as stream:
            yield stream
        return
    target = path.resolve()
    descriptor, temporary = tempfile.mkstemp(prefix=".berth-", dir=target.parent)
    try:
        with open(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        os.replace(temporary, target)
    finally:
        Path(temporary).unlink(missing_ok=True)
