"""Names what keeps work waiting, from the scheduler's and the queues' messages."""

import re
from functools import lru_cache

_VERDICT = re.compile(r"0/(\d+) nodes are available: (.*?)\.(?: |$)")
_COUNTED = re.compile(r"(?:^|, )(\d+) ")
_QUOTA = re.compile(r"insufficient (unused )?quota for (\S+) in flavor")
_NO_ROOM = re.compile(r" have (room for \d+ of \d+ pods|no room for the pod) \(")
_INSUFFICIENT = "Insufficient "
# These only say which nodes a pod may use. The cause is what stops it on the others.
_NARROWING = {
    "node(s) didn't match Pod's node affinity/selector": "selectors",
    "node(s) didn't satisfy plugin(s) [NodeAffinity]": "selectors",
    "node(s) didn't match scheduler-enforced node affinity": "selectors",
    "node(s) didn't match the requested node name": "selectors",
    "node(s) had untolerated taint(s)": "taints",
    "node(s) were unschedulable": "cordons",
}
_BY_OPENING = {
    "Preempted by pod ": "Preempted by a pod of higher priority",
    "waiting behind ": "Waiting behind the head of its queue",
    "skip schedule deleting pod": "Being deleted",
}


@lru_cache(maxsize=1 << 12)
def cause_of(message: str) -> str:
    """Free of counts and amounts, so that messages which differ only in those share a cause."""
    if _NO_ROOM.search(message):
        return "Quota is free, but the nodes have no room for the whole job"
    if shortfalls := _QUOTA.findall(message):
        # A flavor that could ever hold the job makes it a matter of waiting.
        unused = {resource for is_unused, resource in shortfalls if is_unused}
        resources = _listed(unused or {resource for _, resource in shortfalls})
        return f"Quota for {resources} is {'used up' if unused else 'too small ever to fit'}"
    if verdict := _VERDICT.search(message):
        return _cause_on_nodes(int(verdict[1]), verdict[2])
    for opening, cause in _BY_OPENING.items():
        if message.startswith(opening):
            return cause
    return message


def _cause_on_nodes(nodes: int, why: str) -> str:
    refusal, *counted = _COUNTED.split(why)
    if refusal:
        return why
    counts = dict(zip(counted[1::2], map(int, counted[::2]), strict=True))
    deciding = counts.keys() - _NARROWING.keys()
    if not deciding:
        return f"Every node is ruled out by {_listed({_NARROWING[each] for each in counts})}"
    usable = nodes - sum(counts.get(each, 0) for each in _NARROWING)
    everywhere = {each for each in deciding if counts[each] == usable}
    reasons = everywhere or deciding
    short = {each for each in reasons if each.startswith(_INSUFFICIENT)}
    lacking = _listed({each.removeprefix(_INSUFFICIENT) for each in short})
    if short == reasons:
        return f"No node has enough {lacking} free" if everywhere else f"Each node lacks {lacking}"
    text = "; ".join([f"not enough {lacking}"] * bool(short) + sorted(reasons - short))
    return text[0].upper() + text[1:]


def _listed(names: set[str]) -> str:
    *others, last = sorted(names) or [""]
    return f"{', '.join(others)} or {last}" if others else last
