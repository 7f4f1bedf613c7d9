"""Labels, label selectors and node selectors."""

import re
from collections.abc import Iterable, Mapping

from msgspec import Struct

from berth.api.caches import memoized_for_each_pod, shared
from berth.api.codec.wire import Whole
from berth.api.errors import FieldError, require_one_of

HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"

_NAME = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_KEY = re.compile(rf"(?:[a-z0-9](?:[-a-z0-9.]{{0,251}}[a-z0-9])?/)?{_NAME}")
_VALUE = re.compile(rf"(?:{_NAME})?")
_INTEGER = re.compile(r"[+-]?[0-9]{1,63}")
_CLAUSE = re.compile(
    r"!\s*(?P<absent>[^\s!=<>(),]+)|(?P<key>[^\s!=<>(),]+)"
    r"(?:\s*(?P<sign>==|!=|=|>|<)\s*(?P<value>\S*)|\s+(?P<word>in|notin)\s*\((?P<values>[^()]*)\))?"
)
_SIGNS = {"=": "In", "==": "In", "in": "In", "!=": "NotIn", "notin": "NotIn", ">": "Gt", "<": "Lt"}
LABEL_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist")


class Labels(dict[str, str]):
    """Labels that are never changed, and so can be shared and used as a key."""

    __slots__ = ("__weakref__", "_hash")

    def __init__(self, pairs: Iterable[tuple[str, str]]) -> None:
        super().__init__(pairs)
        self._hash = hash(frozenset(self.items()))

    def __hash__(self) -> int:  # type: ignore[override]
        return self._hash


@memoized_for_each_pod
def _labels(pairs: tuple[tuple[str, str], ...]) -> Labels:
    return shared(Labels(pairs))


def share_labels(labels: Mapping[str, str]) -> Labels:
    return _labels(tuple(labels.items()))


class Expression(Whole):
    """One of `matchExpressions` or `matchFields`, as it is written."""

    key: str
    operator: str
    values: tuple[str, ...] = ()


class LabelSelector(Whole):
    """A label selector as it is written."""

    match_labels: dict[str, str] = {}
    match_expressions: tuple[Expression, ...] = ()


class NodeSelectorTerm(Whole):
    """A node selector term as it is written."""

    match_expressions: tuple[Expression, ...] = ()
    match_fields: tuple[Expression, ...] = ()


class NodeSelector(Whole):
    """Terms as they are written, of which one must match."""

    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()


class Requirement(Struct, frozen=True, order=True, cache_hash=True, gc=False):
    """One checked condition on a label: apimachinery's `labels.Requirement`."""

    key: str
    operator: str
    values: tuple[str, ...] = ()

    def accepts(self, value: str | None) -> bool:
        """Judges the label's value, which is None where the label is missing."""
        operator = self.operator
        if operator == "In":
            return value in self.values
        if operator == "NotIn":
            return value not in self.values
        if operator == "Exists":
            return value is not None
        if operator == "DoesNotExist":
            return value is None
        found, bound = _int64(value or ""), _int64(self.values[0])
        if found is None or bound is None:
            return False
        return found > bound if operator == "Gt" else found < bound

    @property
    def unparsable(self) -> bool:
        """The API server lets Gt and Lt through with a bound that is no integer."""
        return self.operator in ("Gt", "Lt") and _int64(self.values[0]) is None

    def __str__(self) -> str:
        if self.operator in ("Exists", "DoesNotExist"):
            return self.key if self.operator == "Exists" else f"!{self.key}"
        if len(self.values) > 1:
            return f"{self.key} {self.operator.lower()} ({','.join(self.values)})"
        sign = {"In": "=", "NotIn": "!=", "Gt": ">", "Lt": "<"}[self.operator]
        return f"{self.key}{sign}{self.values[0]}"


class Selector(Struct, frozen=True, cache_hash=True, gc=False):
    """All of some requirements. With none, it matches everything."""

    requirements: tuple[Requirement, ...] = ()

    @classmethod
    def of(cls, requirements: Iterable[Requirement]) -> "Selector":
        # A canonical order lets equal selectors share one counter.
        return cls(tuple(sorted(set(requirements))))

    def matches(self, labels: Mapping[str, str]) -> bool:
        for requirement in self.requirements:
            if not requirement.accepts(labels.get(requirement.key)):
                return False
        return True

    def __str__(self) -> str:
        return ",".join(map(str, self.requirements)) or "anything"


class NodeTerm(Struct, frozen=True, cache_hash=True, gc=False):
    """Requirements on a node's labels and on its name. With none, it matches nothing."""

    labels: tuple[Requirement, ...]
    names: tuple[Requirement, ...]

    def __str__(self) -> str:
        return ",".join(map(str, self.labels + self.names)) or "nothing"


def _int64(text: str) -> int | None:
    return int(text) if _INTEGER.fullmatch(text) and -(2**63) <= int(text) < 2**63 else None


def check_label_key(key: str, field: str) -> None:
    if not _KEY.fullmatch(key):
        raise FieldError(field, f'"{key}" is not a valid label key')


def _requirement(key: str, operator: str, values: tuple[str, ...], field: str) -> Requirement:
    check_label_key(key, field)
    for value in values:
        if not _VALUE.fullmatch(value):
            raise FieldError(field, f'"{value}" is not a valid label value')
    return Requirement(key, operator, tuple(sorted(set(values))))


def _parse_expressions(
    expressions: tuple[Expression, ...], operators: tuple[str, ...], field: str
) -> list[Requirement]:
    parsed = []
    for index, expression in enumerate(expressions):
        at, operator, values = f"{field}[{index}]", expression.operator, expression.values
        require_one_of(operator, operators, f"{at}.operator")
        if operator in ("In", "NotIn") and not values:
            raise FieldError(f"{at}.values", f"{operator} needs at least one value")
        if operator in ("Exists", "DoesNotExist") and values:
            raise FieldError(f"{at}.values", f"{operator} takes no values")
        if operator in ("Gt", "Lt") and len(values) != 1:
            raise FieldError(f"{at}.values", f"{operator} needs exactly one value")
        parsed.append(_requirement(expression.key, operator, values, at))
    return parsed


def parse_label_map(labels: Mapping[str, str], field: str) -> Selector:
    return Selector.of(_requirement(k, "In", (v,), f"{field}[{k}]") for k, v in labels.items())


def parse_selector(selector: LabelSelector | None, field: str) -> Selector | None:
    """None, for a null selector, matches nothing."""
    if selector is None:
        return None
    exact = parse_label_map(selector.match_labels, f"{field}.matchLabels")
    rest = _parse_expressions(
        selector.match_expressions, LABEL_OPERATORS, f"{field}.matchExpressions"
    )
    return Selector.of([*exact.requirements, *rest]) if rest else exact


def parse_selector_text(text: str) -> Selector:
    """As kubectl's -l takes it: `a=b,c!=d,e in (f,g),!h,i>2`."""
    requirements = []
    for clause in map(str.strip, re.split(r",(?![^()]*\))", text)):
        if (match := _CLAUSE.fullmatch(clause)) is None:
            raise FieldError("", f'"{clause}" is not a requirement such as a=b or a in (b,c)')
        operator = "DoesNotExist" if match["absent"] else "Exists"
        values: list[str] = []
        if sign := match["sign"] or match["word"]:
            operator, values = _SIGNS[sign], (match["value"] or match["values"] or "").split(",")
        key = match["absent"] or match["key"]
        requirements.append(_requirement(key, operator, tuple(map(str.strip, values)), ""))
        if requirements[-1].unparsable:
            raise FieldError("", f'"{clause}" needs an integer')
    return Selector.of(requirements)


def parse_node_term(term: NodeSelectorTerm, field: str) -> NodeTerm:
    labels = _parse_expressions(
        term.match_expressions, (*LABEL_OPERATORS, "Gt", "Lt"), f"{field}.matchExpressions"
    )
    for index, expression in enumerate(term.match_fields):
        at = f"{field}.matchFields[{index}]"
        require_one_of(expression.key, ("metadata.name",), f"{at}.key")
        require_one_of(expression.operator, ("In", "NotIn"), f"{at}.operator")
        if len(expression.values) != 1:
            raise FieldError(f"{at}.values", "a field selector needs exactly one value")
    names = (Requirement(each.key, each.operator, each.values) for each in term.match_fields)
    return NodeTerm(tuple(labels), tuple(names))


def parse_node_selector(selector: NodeSelector | None, field: str) -> tuple[NodeTerm, ...] | None:
    if selector is None:
        return None
    field = f"{field}.nodeSelectorTerms"
    if not selector.node_selector_terms:
        raise FieldError(field, "must have at least one node selector term")
    terms = enumerate(selector.node_selector_terms)
    return tuple(parse_node_term(term, f"{field}[{index}]") for index, term in terms)
