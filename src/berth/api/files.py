"""Paths to UTF-8 bytes: folders, standard input, gzip and byte order marks."""

import codecs
import gzip
import io
import sys
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from berth.api.errors import InputError, Problem

MAX_BYTES = 4 * 2**30
MAX_GZIP_RATIO = 500

STDIN = "-"
_SUFFIXES = tuple(f".{name}{zipped}" for name in ("yaml", "yml", "json") for zipped in ("", ".gz"))
_CHUNK = 2**24
_RATIO_APPLIES_ABOVE = 2**26


def find_files(paths: Iterable[str]) -> Iterator[str]:
    """A folder stands for the YAML and JSON files below it, by name, less hidden ones."""
    for path in paths:
        folder = Path(path)
        if path == STDIN or not folder.is_dir():
            yield path
            continue
        found = sorted(
            file
            for file in folder.rglob("*")
            if file.name.lower().endswith(_SUFFIXES)
            and not any(part.startswith(".") for part in file.relative_to(folder).parts)
            and not file.is_dir()
        )
        if not found:
            raise InputError(Problem(path, "the folder holds no .yaml, .yml or .json file"))
        yield from map(str, found)


def display_name(path: str) -> str:
    return "standard input" if path == STDIN else path


def read_file(path: str) -> bytes:
    name = display_name(path)
    try:
        if path == STDIN:
            if sys.stdin is None:
                raise OSError("it is closed")
            data = _read_stream(sys.stdin.buffer, name)
        elif Path(path).is_file():
            _check_size(Path(path).stat().st_size, name)
            data = Path(path).read_bytes()
        else:
            with open(path, "rb") as pipe:
                data = _read_stream(pipe, name)
        if data.startswith(b"\x1f\x8b"):
            most = max(_RATIO_APPLIES_ABOVE, len(data) * MAX_GZIP_RATIO)
            data = _read_stream(gzip.GzipFile(fileobj=io.BytesIO(data)), name, most)
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            return data.decode("utf-16").encode()
        return data.removeprefix(codecs.BOM_UTF8)
    except (OSError, EOFError, zlib.error, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(Problem(name, f"cannot be read: {reason}")) from None


def _read_stream(stream: IO[bytes] | gzip.GzipFile, name: str, most: int = MAX_BYTES) -> bytes:
    content = io.BytesIO()
    while chunk := stream.read(_CHUNK):
        content.write(chunk)
        _check_size(content.tell(), name)
        if content.tell() > most:
            message = f"expands to more than {MAX_GZIP_RATIO} times its size"
            raise InputError(Problem(name, message, "if you trust it, unpack it first"))
    return content.getvalue()


def _check_size(size: int, name: str) -> None:
    if size > MAX_BYTES:
        raise InputError(Problem(name, f"is larger than {MAX_BYTES >> 30} GiB", "split it up"))
