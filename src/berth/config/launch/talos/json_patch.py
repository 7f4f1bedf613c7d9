"""RFC 6902, on the part of a machine config that berth keeps."""

from copy import deepcopy
from typing import Any

from berth.api.errors import FieldError
from berth.config.launch.model import Tree
from berth.config.launch.scalars import dig, typed

_KEPT = ("cluster", "scheduler"), ("machine", "controlPlane", "scheduler"), ("machine", "type")


def is_kept(path: tuple[str, ...]) -> bool:
    return any(path[: len(each)] == each[: len(path)] for each in _KEPT)


def apply_step(tree: Tree, step: Tree) -> None:
    action, path, origin = step["op"], _steps(step.get("path")), _steps(step.get("from"))
    value = dig(step, "value")
    try:
        if action in ("move", "copy") and is_kept(path):
            if not is_kept(origin):
                raise FieldError("from", "berth reads only the scheduler's own fields")
            value = deepcopy(_get(tree, origin))
        if action == "move" and is_kept(origin):
            _remove(tree, origin)
        if not is_kept(path):
            return
        if action in ("remove", "replace"):
            _remove(tree, path)
        if action in ("add", "replace", "move", "copy"):
            _add(tree, path, value)
        elif action == "test" and typed(_get(tree, path)) != typed(value):
            raise FieldError("value", "test failed")
        elif action not in ("test", "remove"):
            raise FieldError("op", f'unsupported operation "{action}"')
    except (LookupError, TypeError, ValueError, AttributeError):
        message = f"{action} operation does not apply: doc is missing path: {step.get('path')}"
        raise FieldError("path", message) from None


def _steps(pointer: object) -> tuple[str, ...]:
    return tuple(each.replace("~1", "/").replace("~0", "~") for each in str(pointer).split("/")[1:])


def _get(tree: Any, path: tuple[str, ...]) -> Any:
    for key in path:
        tree = tree[int(key) if isinstance(tree, list) else key]
    return tree


def _remove(tree: Tree, path: tuple[str, ...]) -> None:
    parent = _get(tree, path[:-1])
    del parent[int(path[-1]) if isinstance(parent, list) else path[-1]]


def _add(tree: Tree, path: tuple[str, ...], value: Any) -> None:
    parent, key = _get(tree, path[:-1]), path[-1]
    if not isinstance(parent, list):
        parent[key] = value
    elif (index := len(parent) if key == "-" else int(key)) <= len(parent):
        parent.insert(index, value)
    else:
        raise IndexError(key)
