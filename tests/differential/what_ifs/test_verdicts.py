"""A release or a drain gets the verdict that the real controllers and kubectl bring about."""

import json
from collections import Counter

from tests.differential.what_ifs.outcome import failures, has_pending_pods
from tests.differential.what_ifs.random_clusters import RandomCluster
from tests.differential.what_ifs.subject import as_snapshot, ask
from tests.differential.what_ifs.upstream import play

AT_ONCE = 50
MOST_AT_RISK = 0.15  # Or it would be a way never to be wrong.


def test_same_verdicts_on_releases_and_drains(request, tmp_path):
    first = request.config.getoption("differential_seed")
    seeds = range(first, first + request.config.getoption("differential_clusters"))
    counts, mismatches = Counter(), []
    for start in range(0, len(seeds), AT_ONCE):
        for played in play([RandomCluster(seed) for seed in seeds[start : start + AT_ONCE]]):
            real = failures(played)
            exit_code, verdict = ask(played, as_snapshot(played["before"]), tmp_path)
            outcome = verdict["outcome"]
            counts["failed" if real else "passed", outcome] += 1
            # Unlike diff, --fail-on-pending also fails for pods that were pending already.
            may_fail = played["drain"] and has_pending_pods(played)
            is_gate_wrong = exit_code != (outcome != "safe") and not (exit_code and may_fail)
            if outcome == ("safe" if real else "fails") or is_gate_wrong:
                # The real scheduler breaks ties at random, so the seed alone may not repeat it.
                (kept := tmp_path / f"{played['seed']}.json").write_text(json.dumps(played))
                mismatches.append(f"{kept}: really {real or 'safe'}, exit {exit_code}, {verdict}")

    print(*(f"{real}, and berth said {ours}: {n}" for (real, ours), n in counts.items()), sep="\n")
    assert mismatches == []
    at_risk = counts["failed", "at risk"] + counts["passed", "at risk"]
    assert at_risk <= 2 + MOST_AT_RISK * len(seeds)
    assert min(counts["failed", "fails"], counts["passed", "safe"]) >= len(seeds) / 6
