"""A file's bytes to the objects in it, each as JSON, whatever the file's format."""

import io
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, TypeAlias

import msgspec
from msgspec import Raw, Struct, field

from berth.api.codec.files import display_name, read_file
from berth.api.codec.wire import Json, Wire, decode
from berth.api.codec.yaml_reader import YamlError, YamlReader
from berth.api.errors import FieldError, InputError, Problem
from berth.api.text import invisible_hint

Progress: TypeAlias = Callable[[int], None]  # Is told how many more bytes have been read.
Track: TypeAlias = Callable[[str, int], Progress]  # Is told a file's name and size.

_STARTS_AS_JSON = re.compile(rb"\s*[{\[]")
# Flow-style YAML starts as JSON does. A big file that fails as JSON is taken to be broken JSON.
_MAX_FLOW_YAML_BYTES = 2**22
_MAX_LIST_DEPTH = 10
_ENVELOPE = frozenset(("apiVersion", "kind", "metadata", "spec", "items"))
# In text that cannot be parsed: a key at the top level of YAML, or at any level of JSON.
_ENVELOPE_KEY = re.compile(
    rb"""(?:^(?:- )?|[{,]\s*)["']?(%s)["']?\s*:""" % "|".join(sorted(_ENVELOPE)).encode(), re.M
)
_LOGS_START = re.compile(rb"^==== START logs for (container \S+ of pod \S+) ====", re.M)


class _Name(Wire):
    name: str = ""
    generate_name: str = ""
    namespace: str = ""


class _Header(Wire):
    api_version: str = ""
    kind: str = ""
    metadata: _Name = field(default_factory=_Name)
    items: list[Raw] | msgspec.UnsetType | None = msgspec.UNSET


class _Status(Wire):
    message: str = ""


class Document(Struct, gc=False):
    """One object of a file, as JSON, with what is needed to say where it is."""

    file: str
    position: str
    api_version: str
    kind: str
    namespace: str
    name: str
    generate_name: str
    data: Json
    repeated_key: str

    def problem(self, error: FieldError) -> Problem:
        name = "/".join(filter(None, (self.namespace, self.name or self.generate_name)))
        return error.located(self.file, f"{self.kind} {name or f'at {self.position}'}")


class Skipped(Exception):
    """A file in a folder holds no object, nor what was meant to be one."""

    def __init__(self, emptiness: Problem | None = None) -> None:
        self.emptiness = emptiness  # If it holds nothing at all.


class _NoObject(Problem):
    """A value that has nothing of a Kubernetes object."""


def untracked(_name: str, _size: int) -> Progress:
    return lambda _: None


def read_objects(
    path: str, track: Track = untracked, may_skip: bool = False
) -> Iterator[Document | Problem]:
    """A user's file of objects. What a failed export leaves behind is a Problem.

    With `may_skip`, a file of some other sort raises Skipped.
    """
    name, content = display_name(path), _without_logs(read_file(path))
    is_empty = True
    held_back: list[Problem] = []
    try:
        for found in _read(name, content, track(name, len(content))):
            if may_skip and is_empty and isinstance(found, _NoObject):
                held_back.append(found)
                continue
            if is_empty:
                is_empty = False
                yield from held_back
            if isinstance(found, Document):
                yield _server_error(found) or found
            elif found is not None:
                yield found
    except InputError:
        if may_skip and is_empty and len(set(_ENVELOPE_KEY.findall(content))) < 2:
            raise Skipped from None
        raise
    if is_empty:
        # kubectl prints an empty List both when it finds nothing and when it is refused.
        message = "holds no object" if content.strip() else "is empty"
        hint = "did the command that wrote it fail? If it is meant to be empty, leave it out"
        problem = Problem(name, message, hint)
        if may_skip:
            raise Skipped(None if held_back else problem)
        yield problem


def _without_logs(content: bytes) -> bytes:
    """`kubectl cluster-info dump` prints logs between its lists. Lines keep their numbers."""
    if b"==== START logs for " not in content:
        return content
    parts: list[bytes] = []
    at = 0
    while start := _LOGS_START.search(content, at):
        marker = b"==== END logs for %s ====" % start[1]
        if (end := content.find(marker, start.end())) < 0:
            break  # It was cut short, which the parser reports.
        parts += content[at : start.start()], b"\n" * content.count(b"\n", start.start(), end)
        at = end + len(marker)
    return b"".join((*parts, content[at:]))


def _server_error(document: Document) -> Problem | None:
    if document.kind != "Status" or document.api_version != "v1":
        return None
    try:
        status = decode(document.data, _Status)
    except FieldError as error:
        return document.problem(error)
    return Problem(document.file, f"holds an API server's error: {status.message}")


def read_documents(file: str, content: bytes) -> Iterator[Document | Problem]:
    """Lists are flattened. A bad object yields a Problem; bad syntax raises InputError."""
    return filter(None, _read(file, content, lambda _: None))


def _read(file: str, content: bytes, progress: Progress) -> Iterator[Document | Problem | None]:
    """None stands for a list such as a PodList, by which a server says that it has no pods."""
    json_error = None
    if _STARTS_AS_JSON.match(content):
        try:
            values = _split_json(file, content)
        except InputError as error:
            if len(content) > _MAX_FLOW_YAML_BYTES:
                raise
            json_error = error
        else:
            for number, value in enumerate(values, 1):
                for found in _flatten(file, f"document {number}", value, _Header(), "", 0):
                    progress(len(found.data) if isinstance(found, Document) else 0)
                    yield found
            return
    try:
        for tree, line, repeated_key in YamlReader(_Metered(content, progress), _encode_item):
            if tree is not None:
                data = msgspec.json.encode(tree)
                yield from _flatten(file, f"line {line}", data, _Header(), repeated_key, 0)
    except YamlError as error:
        where = f"{file}: line {error.line}" if error.line else file
        raise json_error or InputError(Problem(where, f"bad YAML: {error}", error.hint)) from None


class _Metered(io.BytesIO):
    def __init__(self, content: bytes, progress: Progress) -> None:
        super().__init__(content)
        self._progress = progress

    def read(self, size: int | None = -1) -> bytes:
        chunk = super().read(size)
        self._progress(len(chunk))
        return chunk


def _encode_item(item: Any) -> Raw:
    return Raw(msgspec.json.encode(item))


def _split_json(file: str, content: bytes) -> list[Raw]:
    try:
        return msgspec.json.Decoder(Raw).decode_lines(content)
    except RecursionError:
        raise InputError(Problem(file, "nested too deeply")) from None
    except msgspec.DecodeError as error:
        offset = re.search(r"\(byte (\d+)\)", str(error))
        at = int(offset[1]) if offset else len(content)
        line = content.count(b"\n", 0, at) + 1
        reason = str(error).removeprefix("JSON is malformed: ")
        hint = invisible_hint(line, content[at : at + 3].decode(errors="ignore")[:1])
        raise InputError(Problem(f"{file}: line {line}", f"bad JSON: {reason}", hint)) from None


def _flatten(
    file: str, position: str, data: Json, parent: _Header, repeated_key: str, depth: int
) -> Iterator[Document | Problem | None]:
    try:
        is_array = memoryview(data)[0] == ord("[")
        header = _Header(items=decode(data, list[Raw])) if is_array else decode(data, _Header)
    except FieldError as error:
        hint = error.hint if error.field else "each document must be a Kubernetes object"
        yield _sorted_out(
            FieldError(error.field, error.message, hint).located(file, position), data
        )
        return
    # The items of a PodList, as the API server sends it, do not repeat their kind.
    kind = header.kind or parent.kind.removesuffix("List")
    if header.items is not msgspec.UNSET and (not kind or kind.endswith("List")):
        if depth >= _MAX_LIST_DEPTH:
            yield Problem(f"{file}: {position}", "Lists are nested too deeply")
            return
        if header.api_version and not kind:  # kubectl writes a List's kind after its items.
            yield FieldError("kind", "is missing", "was the file cut short?").located(
                file, position
            )
            return
        if not header.items and kind.removesuffix("List"):
            yield None
        for index, item in enumerate(header.items or ()):
            at = f"{position}, items[{index}]"
            yield from _flatten(file, at, item, header, repeated_key, depth + 1)
        return
    api_version = header.api_version or ("" if header.kind else parent.api_version)
    meta = header.metadata
    document = Document(
        file,
        position,
        api_version,
        kind or "object",
        meta.namespace,
        meta.name,
        meta.generate_name,
        data,
        repeated_key,
    )
    if header.items and not meta.name:  # Its objects would be skipped with it.
        yield document.problem(FieldError("kind", "has items, but is no List", 'write "List"'))
    elif kind and api_version:
        yield document
    else:
        missing = FieldError("apiVersion" if kind else "kind", "is missing")
        yield _sorted_out(document.problem(missing), data)


def _sorted_out(problem: Problem, data: Json) -> Problem:
    """Tells a broken object from a value of another sort, such as a chart's or a tool's."""
    with suppress(FieldError):
        if len(_ENVELOPE & decode(data, dict[str, Raw]).keys()) >= 2:
            return problem
    return _NoObject(problem.where, problem.message, problem.hint)
