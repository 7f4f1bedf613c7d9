import pytest

from berth.planning.what_if import scenario


@pytest.fixture(autouse=True)
def few_orders(monkeypatch):
    """These clusters are small, so the first orders find all that there is."""
    monkeypatch.setattr(scenario, "_MOST_IF_SAFE", 6)
    monkeypatch.setattr(scenario, "_MOST_IF_FAILING", 6)
