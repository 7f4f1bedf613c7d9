from testbed.fragmented import replica
from testbed.objects import node, pod

OBJECTS = [
    *(node(name) for name in "abc"),
    *(replica(f"<b>{name}", name, 1.5, nodeName=name) for name in "ab"),
    pod("bare", 1, nodeName="c"),
]


def test_a_plan_is_drawn_with_the_map_before_and_after(opened):
    page = opened("consolidate", "-", objects=OBJECTS)

    assert "2 moves empty 2 of 3 nodes." in page.inner_text("h1")
    assert [each.locator(".nodes i").count() for each in page.locator(".map").all()] == [3, 1]
    assert page.locator("polyline").first.get_attribute("points").endswith("100.0,0.00")
    assert "default/bare: no controller would replace it" in page.inner_text("main")
    assert "default/<b>a" in page.inner_text("details")


def test_a_simulation_offers_moves_as_a_fix(opened):
    page = opened("simulate", "-", objects=[*OBJECTS, pod("big", 4)])

    assert "berth consolidate --for pod/big" in page.inner_text(".fixes")
