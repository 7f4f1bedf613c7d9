from testbed.api import ApiError, collection, eventually
from testbed.objects import manifest, pod


def create_priority_class(api, name, value):
    """Returns once admission, which reads classes from a cache, knows it."""
    api.create(manifest("scheduling.k8s.io/v1", "PriorityClass", name, value=value))
    probe = pod("probe", priorityClassName=name)

    def is_admitted():
        try:
            return (
                api.call("POST", f"{collection(probe)}?dryRun=All", probe)["spec"]["priority"]
                == value
            )
        except ApiError:
            return False

    eventually(is_admitted, f"the priority class {name}")
