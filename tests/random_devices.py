"""Seeded random slices, classes and claims, from small alphabets so that they interact."""

from testbed.devices import (
    DRIVER,
    allocated,
    ask,
    claim,
    claiming,
    device,
    device_class,
    request,
    resource_slice,
)
from testbed.objects import manifest, node, taint
from tests.random_objects import RandomObjects

NIC, NUMA, ADMINS = "nic.example.com", "topology.example.com/numa", "device-admins"
GPU = f'device.attributes["{DRIVER}"]'
MEMORY = f'device.capacity["{DRIVER}"].memory'
SELECTORS = [
    f'{GPU}.?model.orValue("") == "a100"',
    f'has({GPU}.model) && {GPU}.model.matches("^[ah]1")',
    f'"memory" in device.capacity["{DRIVER}"] && {MEMORY}.compareTo(quantity("40Gi")) >= 0',
    f'has({GPU}.cuda) && {GPU}.cuda.isGreaterThan(semver("12.0.0"))',
    'device.attributes["topology.example.com"].?numa.orValue(0) != 1',
]
FAILS_ON_SOME = f"{GPU}.fast"


class RandomDevices(RandomObjects):
    """Upstream takes pools and slices in any order, and which errors it meets depends on that.

    So a cluster is either `tidy`, where no class spans two slices on a node, or has no selector
    that can fail.
    """

    def __init__(self, seed):
        super().__init__(seed, node_count=6)
        self.tidy = seed % 2 == 0

    def cluster(self):
        labels = {"labels": {"resource.kubernetes.io/admin-access": "true"}}
        objects = [manifest("v1", "Namespace", ADMINS, metadata=labels)]
        objects += [
            device_class("gpu", f'device.driver == "{DRIVER}"', config=[self.opaque()]),
            device_class("big", f'device.driver == "{DRIVER}"', SELECTORS[2]),
            device_class("nic", f'device.driver == "{NIC}"', config=self.several(self.opaque)),
            device_class("any", *([f'device.driver != "{NIC}"'] if self.tidy else [])),
            node("bare", labels={"rack": "none"}),
            node("broken", labels={"rack": "none"}, taints=[taint("broken:NoSchedule")]),
            *self.broken_pool(),
        ]
        for number, name in enumerate(self.node_names):
            labels = {"rack": f"r{number % 3}", "row": "x"}
            objects += [node(name, self.choice("248"), labels=labels), *self.local_slices(name)]
            if self.chance(0.5):
                objects.append(self.holder(name))
        for rack in "r0", "r1":
            reach = [{"key": "rack", "operator": "In", "values": [rack]}]
            reach += [{"key": "row", "operator": "Exists"}]
            selector = {"nodeSelectorTerms": [{"matchExpressions": reach}]}
            objects.append(resource_slice(rack, self.devices(2), driver=NIC, nodeSelector=selector))
        if not self.tidy:
            objects.append(resource_slice("all", self.devices(2), driver=NIC, allNodes=True))
        return objects

    def broken_pool(self):
        if self.tidy:
            return [resource_slice("broken", 2, {"resourceSliceCount": 2})]
        pool = {"name": "broken", "resourceSliceCount": 2}
        return [resource_slice(f"broken-{half}", 2, pool, nodeName="broken") for half in "ab"]

    def local_slices(self, name):
        devices = self.devices(5)
        if self.chance(0.3):
            yield resource_slice(f"{name}-old", 7, {"name": name, "generation": 0}, nodeName=name)
        if self.tidy or self.chance(0.6):
            yield resource_slice(name, devices)
        else:
            pool = {"name": name, "resourceSliceCount": 2}
            yield resource_slice(f"{name}-a", devices[:1], pool, nodeName=name)
            yield resource_slice(f"{name}-b", devices[1:], pool, nodeName=name)

    def devices(self, most):
        return [self.device(f"d{number}") for number in range(self.randint(2, most))]

    def device(self, name):
        attributes = self.maybe(
            model=(0.9, lambda: self.choice(["a100", "a100", "h100", "t4"])),
            cuda=(0.8, lambda: {"version": self.choice(["11.8.0", "12.0.0-rc.1", "12.4.1"])}),
            fast=(0.95, lambda: self.chance(0.7)),
        )
        if self.chance(0.9):
            attributes[NUMA] = self.choice([0, 0, 0, 1, 1, "0"])
        return device(name, self.choice([None, "16Gi", "40Gi", "80G"]), **attributes)

    def opaque(self):
        return {"opaque": {"driver": DRIVER, "parameters": {"level": self.randint(1, 99)}}}

    def holder(self, name):
        made = allocated(claim(f"held-{name}"), name, "d0", users=1)
        if self.chance(0.3):
            made["metadata"]["namespace"] = ADMINS
            made["spec"]["devices"]["requests"][0]["exactly"]["adminAccess"] = True
            made["status"]["allocation"]["devices"]["results"][0]["adminAccess"] = True
        return made

    def ask(self, may_take_all):
        expressions = self.some(SELECTORS) if self.chance(0.3) else []
        expressions += [FAILS_ON_SOME] if self.tidy and self.chance(0.1) else []
        of = self.choice(["gpu", "gpu", "big", "nic", "any"]) if self.chance(0.98) else "missing"
        if may_take_all and self.chance(0.15):
            return ask(*expressions, of=of, allocationMode="All")
        count = self.choice([1, 1, 1, 2, 2, 3]) if self.chance(0.98) else 33
        return ask(*expressions, of=of, count=count)

    def request(self, name, namespace):
        if self.chance(0.25):
            # Upstream mixes up its subrequests if any but the first takes all devices.
            return request(self.ask(True), *self.several(lambda: self.ask(False)), name=name)
        admin = {"adminAccess": True} if namespace == ADMINS and self.chance(0.6) else {}
        return request(self.ask(True) | admin, name=name)

    def claim(self, name, namespace):
        requests = [self.request(f"r{n}", namespace) for n in range(self.choice([1, 1, 1, 2, 2]))]
        names = [each["name"] for each in requests]
        names += [f"{r['name']}/{s['name']}" for r in requests for s in r.get("firstAvailable", [])]

        def scoped(part):
            return part | ({"requests": self.some(names)} if self.chance(0.6) else {})

        attributes = [NUMA, NUMA, f"{DRIVER}/model", f"{DRIVER}/cuda"]
        more = self.maybe(config=(0.3, lambda: self.several(lambda: scoped(self.opaque()))))
        if self.chance(0.35) and (self.tidy or "'All'" not in str(requests)):
            more["constraints"] = [scoped({"matchAttribute": a}) for a in self.some(attributes)]
        return claim(name, *requests, namespace=namespace, **more)

    def probe(self, name):
        """A pod, and its claims."""
        namespace = ADMINS if self.chance(0.2) else "default"
        claims = [self.claim(f"{name}-{n}", namespace) for n in range(self.choice([1, 1, 1, 2]))]
        spec = self.maybe(nodeSelector=(0.25, lambda: {"rack": self.choice(["r0", "r1", "r2"])}))
        if self.chance(0.2):
            # Once it is deallocated, upstream's second attempt must fail and leave no trace.
            held = claim(f"{name}-held", request(ask(of="missing")), namespace=namespace)
            home, users = self.choice(self.node_names), self.choice([0, 1])
            # When upstream has seen the later claim, it has seen the first one's status.
            later = claims[0] if self.chance(0.5) else claims[0] | {"spec": {"devices": {}}}
            claims = [allocated(held, home, "x", users=users), later]
        elif self.chance(0.1):
            spec |= {"tolerations": [{"operator": "Exists"}], "nodeSelector": {"rack": "none"}}
            asked = ask(allocationMode="All") if self.chance(0.5) else ask()
            claims = [claim(f"{name}-0", request(asked), namespace=namespace)]
        names = [each["metadata"]["name"] for each in claims]
        return claiming(name, *names, cpu=self.choice("1113"), namespace=namespace, **spec), claims
