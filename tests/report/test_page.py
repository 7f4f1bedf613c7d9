"""The report, as Chromium shows it."""

import json

import pytest

from testbed.objects import GPU, app, container, manifest, node, owned_by, pod, taint
from testbed.queues import cohort, flavor, queue, workload

CLUSTER = [
    node("busy-cpu", 10, "10Gi", labels={"pool": "general"}),
    node("busy-memory", 10, "10Gi", labels={"pool": "general"}),
    node("gpu-1", 10, "10Gi", labels={"pool": "a100"}, allocatable={GPU: 8}),
    pod("a", 9, "1Gi", nodeName="busy-cpu"),
    pod("b", 2, "7Gi", nodeName="busy-memory"),
    pod("c", 1, "1Gi", gpus=3, nodeName="gpu-1"),
    app("Deployment", "train", pod("", 1, gpus=8), replicas=2),
]
QUEUES = [
    flavor(),
    cohort("org"),
    cohort("research", "org"),
    *queue("vision", 2, "research"),
    *queue("ads", 3, "org"),
    workload("borrower", "vision", 4),
    workload("late", "vision", 2),
]
OVERFLOW = "document.documentElement.scrollWidth - document.documentElement.clientWidth"


def text(locator):
    return " ".join(locator.inner_text().split())


def square(page, name):
    return page.locator(f".nodes i[title^='{name}']:visible")


def level(page, name):
    return square(page, name).evaluate("i => +getComputedStyle(i).getPropertyValue('--level')")


def test_the_page_sums_up_the_cluster(opened):
    page = opened("simulate", "-", objects=CLUSTER)

    assert text(page.locator("h1")) == "2 pods left pending, with 5 GPUs stranded."
    assert page.locator(".figure").all_inner_texts() == ["40%", "30%", "38%", "2"]
    assert page.locator(".pool h3").all_inner_texts() == ["a100", "general"]
    assert "5 of 5 free Too few free together 5" in text(page.locator(".stranding"))
    assert "add 2 more nodes like gpu-1" in page.locator(".fixes li").all_inner_texts()
    assert square(page, "gpu-1").get_attribute("title").splitlines() == [
        *("gpu-1", "cpu 1 of 10", "memory 1Gi of 10Gi", "gpu 3 of 8", "pods 1 of 110"),
        "5 GPUs stranded",
    ]


def test_the_switch_refills_and_reorders_the_map(opened):
    page = opened("simulate", "-", objects=CLUSTER)
    names = "busy-cpu", "busy-memory", "gpu-1"
    expected = {"CPU": [9, 2, 1], "Memory": [1, 7, 1], "GPU": [0, 0, 4], "Fullest": [9, 7, 4]}

    for title, levels in expected.items():
        page.locator(".switch").get_by_text(title).click()
        first, second = (square(page, name).bounding_box()["x"] for name in names[:2])

        assert [level(page, name) for name in names] == levels
        assert (first < second) == (levels[0] >= levels[1])


def test_the_quota_tree_nests_and_shows_borrowing(opened):
    page = opened("simulate", "-", objects=CLUSTER + QUEUES)

    vision = page.locator(".quota > .branch > .branch > .branch")
    assert text(vision) == "vision 1 admitted 1 waiting default · cpu 4 of 2 · 2 borrowed"
    assert page.locator(".quota > .branch > .branch > summary b").all_inner_texts() == [
        "research",
        "ads",
    ]
    assert "Quota for cpu is used up 1 Workload" in text(page.locator(".backlog"))


def test_a_what_if_shows_both_sides(opened):
    ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    guarded = pod("db", labels={"app": "db"}, nodeName="busy-cpu", status=ready)
    spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": "db"}}}
    budget = manifest("policy/v1", "PodDisruptionBudget", "db", "default", spec=spec)
    changes = "--add-nodes", "2:gpu-1", "--drain", "busy-cpu"

    page = opened("simulate", "-", *changes, objects=[*CLUSTER, guarded, budget])

    assert text(page.locator("h1")).startswith("Fails: add 2 nodes like gpu-1; drain busy-cpu")
    assert "Nothing pending, against 2 pods" in text(page.locator("h1"))
    assert "fails PodDisruptionBudget default/db" in text(page.locator("main > :first-child"))
    assert "Pending pods 2 0" in text(page.locator(".comparison"))
    assert "blocked" in text(page.locator(".drain"))
    marked = [page.locator(f".nodes {each}:visible") for each in ("i", ".added", ".cordoned")]
    assert [each.count() for each in marked] == [5, 2, 1]
    page.locator(".tabs > label").get_by_text("Before").click()
    assert [each.count() for each in marked] == [3, 0, 0]


def web_on_gpus(cordoned=False):
    nodes = [node(name, 8, allocatable={GPU: 2}, labels={"pool": "p"}) for name in ("g1", "g2")]
    spare = node("spare", 8, allocatable={GPU: 2}, unschedulable=True)
    wanting = pod("web", containers=[container(gpus=1)])
    return [*nodes, *[spare] * cordoned, app("Deployment", "web", wanting, replicas=3)]


def test_a_drain_has_one_figure_for_gpus_and_is_not_undone(opened):
    page = opened("simulate", "-", "--drain", "g1", objects=web_on_gpus(cordoned=True))

    assert "GPUs requested 75% 100%" in text(page.locator(".comparison"))
    assert "GPUs requested 100% 2 of 2" in text(page.locator(".tiles:visible"))
    fixes = text(page.locator(".fixes:visible"))
    assert "uncordon spare" in fixes and "uncordon g1" not in fixes


def test_an_outage_an_upgrade_and_a_release_have_pages(opened, tmp_path):
    cluster = web_on_gpus()
    (path := tmp_path / "cluster.json").write_text(json.dumps(cluster))

    page = opened("simulate", path, "--fail", "g1")
    assert text(page.locator("h1")).startswith("Fails: lose g1")
    assert "Made again, and fit nowhere" in text(page.locator(".drain"))

    page = opened("simulate", path, "--upgrade", "pool=p")
    assert "2 of 2 would be replaced" in text(page.locator(".upgrade"))
    assert page.locator(".nodes .added:visible").count() == 2

    cluster[-1]["spec"]["replicas"] = 4
    page = opened("diff", "-", "-f", path, objects=cluster[-1:])
    assert text(page.locator("header")).startswith("berth diff cluster.json, standard input Safe:")


def test_no_fix_evicts_what_was_scaled_up(opened):
    urgent = app("Deployment", "new", pod("new", 4, priority=9), replicas=0)
    old = app("Deployment", "old", pod("old", 4))

    page = opened("simulate", "-", "--scale=deploy/new=1", objects=[node("n1"), urgent, old])

    assert text(page.locator(".fixes:visible")) == "add one more node like n1"


HOSTILE = "\"'></title></style><img src=x onerror=alert(1)><script>alert(2)</script>{{7*7}}&lt;"


def test_names_stay_text(opened):
    boss = manifest("example.com/v1", HOSTILE, HOSTILE)
    objects = [
        node(
            HOSTILE, labels={"pool": f"\u202e{HOSTILE}"}, allocatable={GPU: 1}, unschedulable=True
        ),
        node("n2", taints=[taint(f"{HOSTILE}:NoSchedule")]),
        pod(HOSTILE, namespace=HOSTILE, metadata=owned_by(boss)),
        boss | {"spec": {"replicas": 1}},
        pod("gated", schedulingGates=[{"name": HOSTILE}]),
        pod("astray", nodeName=f"{HOSTILE}2"),
        flavor(HOSTILE),
        *queue(HOSTILE, 1, HOSTILE),
        workload(HOSTILE, HOSTILE),
    ]

    page = opened("simulate", "-", "--drain", "n2", objects=objects)

    assert page.locator("img, script, [onerror]").count() == 0
    assert page.locator(".pool h3:visible").first.inner_text() == f"\\u202e{HOSTILE}"
    assert page.locator(".nodes i").first.get_attribute("title").startswith(HOSTILE)
    for part in ".notes", ".verdict", ".backlog", ".quota":
        assert HOSTILE in page.locator(part).last.text_content()
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate(OVERFLOW) == 0
    assert HOSTILE in opened("simulate", "-", objects=objects).locator(".stranding").text_content()


def test_the_policy_would_stop_a_script_that_got_in(opened, browser):
    report = opened("simulate", "-", objects=CLUSTER)
    page = browser.new_page()

    page.set_content(report.content().replace("<h1>", "<script>document.title='ran'</script><h1>"))

    assert page.locator("script").count() == 1 and page.title() == "berth simulate: standard input"
    page.close()


# The least contrast, by WCAG's formula, between any text and what is behind it.
LEAST_CONTRAST = """() => {
  const light = colour => {
    const [r, g, b] = colour.match(/[\\d.]+/g).map(n => ((n / 255 + .055) / 1.055) ** 2.4);
    return .2126 * r + .7152 * g + .0722 * b + .05;
  };
  const behind = element => {
    const colour = getComputedStyle(element).backgroundColor;
    return colour.startsWith("rgba") ? behind(element.parentElement) : colour;
  };
  const written = [...document.body.querySelectorAll("*")].filter(each => each.innerText);
  return Math.min(...written.map(each => {
    const ratio = light(getComputedStyle(each).color) / light(behind(each));
    return Math.max(ratio, 1 / ratio);
  }));
}"""


def test_the_page_reads_in_light_and_dark_and_at_any_width(opened):
    page = opened("simulate", "-", "--add-nodes", "1:busy-cpu", objects=CLUSTER + QUEUES)
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    backgrounds = set()

    for scheme, width in ("light", 320), ("dark", 960), ("light", 2000):
        page.emulate_media(color_scheme=scheme)
        page.set_viewport_size({"width": width, "height": 700})
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))

        assert page.evaluate(OVERFLOW) == 0
        assert page.evaluate(LEAST_CONTRAST) >= 4.5
    assert len(backgrounds) == 2


def test_a_big_cluster_makes_a_small_page(opened):
    nodes = [node(f"node-{n}", labels={"pool": f"pool-{n % 9}"}) for n in range(5000)]

    page = opened(
        "simulate", "-", objects=[*nodes, app("Job", "j", pod("", 5), parallelism=10_000)]
    )

    assert page.locator(".nodes i").count() == 5000
    assert "10,000 pods left pending" in text(page.locator("h1"))
    assert page.evaluate("document.querySelectorAll('*').length") < 5500


BARE = {
    "no node": ([pod("p")], "1 pod left pending."),
    "no pod": ([node("n1")], "Nothing is pending."),
    "a node with nothing": ([manifest("v1", "Node", "n1"), pod("p")], "1 pod left pending."),
    "only queues": (QUEUES[:-1], "Nothing is pending."),
}


@pytest.mark.parametrize(("objects", "headline"), BARE.values(), ids=BARE)
def test_a_bare_input_still_has_a_page(opened, objects, headline):
    assert text(opened("simulate", "-", objects=objects).locator("h1")) == headline


def replay(opened, folder, *options, model="T4"):
    """Two GPUs. Each takes one of the shares, and the rest is too thin for the third."""
    nodes, pods = folder / "nodes.csv", folder / "pods.csv"
    quoted = '"{}"'.format(model.replace('"', '""'))
    nodes.write_text(f"sn,cpu_milli,memory_mib,gpu,model\n{quoted},8000,8192,2,{quoted}\n")
    rows = "".join(f"p{n},1000,1024,1,600,{quoted}\n" for n in range(3))
    pods.write_text(f"name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec\n{rows}")
    return opened("replay", "--nodes", nodes, "--pods", pods, *options)


def test_a_replay_shows_each_policy(opened, tmp_path):
    page = replay(opened, tmp_path, "--policy", "fgd", "berth")

    assert text(page.locator("h1")) == "Policy fgd allocates 60.00% of 2 GPUs."
    assert text(page.locator(".comparison tr").last) == "berth 60.00% 0.8 0.8 1"
    assert page.locator("polyline").count() == 4
    # 30%, 60% and 90% arrive, of which 30%, 60% and 60% are allocated; both axes end there.
    points = page.locator("polyline").first.evaluate("p => [...p.points].map(n => [n.x, n.y])")
    assert [(round(x), round(y)) for x, y in points] == [(0, 100), (33, 50), (67, 0), (100, 0)]
    page.locator(".tabs > label").get_by_text("berth").click()
    dropped = "in one piece 1 pod T4 1 pod of 1 cpu, 1Gi memory, 0.6 GPUs"
    assert dropped in text(page.locator(".backlog:visible"))


@pytest.mark.parametrize("load", ["0.01", "1.3"])
def test_cells_stay_text_at_any_load(opened, tmp_path, load):
    page = replay(opened, tmp_path, "--policy", "berth", "--load", load, model=HOSTILE)

    assert page.locator("img, script, [onerror]").count() == 0
    assert page.locator(".pool h3").inner_text() == HOSTILE
    page.set_viewport_size({"width": 320, "height": 700})
    assert page.evaluate(OVERFLOW) == 0


def test_a_replay_of_jobs_has_figures_and_curves_and_names_stay_text(opened, tmp_path):
    pool = "<b>x</b>"
    (pools := tmp_path / "pools.csv").write_text(f"vc,nodes,gpus_per_node\n{pool},1,8\nb,1,8\n")
    rows = f"1,{pool},4,0,100\n2,{pool},8,0,100\n3,{pool},4,0,100\n4,b,1,0,300\n"
    (jobs := tmp_path / "jobs.csv").write_text(f"job_id,vc,gpu_num,submit_time,duration\n{rows}")

    page = opened("replay", "--jobs", jobs, "--pools", pools, "--policy", "fifo", "best-effort")

    assert text(page.locator("h1")) == (
        "Replayed 4 jobs on 16 GPUs. The mean wait is least under best-effort: 25 s."
    )
    assert page.locator("tr", has_text=pool).count() == 1
    backlog = page.locator(".card", has_text="Jobs waiting").locator("polyline").first
    heights = [float(each.split(",")[1]) for each in backlog.get_attribute("points").split()]
    assert [heights[at] for at in (20, 60, 100)] == [0, 50, 100]  # Two jobs, one, and none.
    assert page.locator("polyline").count() == 8
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate(OVERFLOW) == 0
