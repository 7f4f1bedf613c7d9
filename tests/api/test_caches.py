from berth.api import caches


def test_a_result_is_kept_until_an_expiry_or_until_the_cache_is_full(monkeypatch):
    monkeypatch.setattr(caches, "WHOLE_CLUSTER", 2)
    asked = []
    work = caches.memoized_for_each_pod(lambda text: asked.append(text) or text.upper())

    assert list(map(work, "abab")) == list("ABAB")
    assert asked == list("ab")
    caches.expire_caches()
    assert list(map(work, "abca")) == list("ABCA")
    assert asked == list("ababca")
