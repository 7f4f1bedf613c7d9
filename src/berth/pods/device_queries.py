"""What the DynamicResources plugin would make of some devices and classes, for code outside it."""

from collections.abc import Mapping

from berth.api.dra.devices import Device, DeviceClass
from berth.pods.plugins.devices.extended import classes_by_resource


def serving_classes(classes: Mapping[str, DeviceClass]) -> dict[str, str]:
    """The class that serves each resource that is some class's `extendedResourceName`."""
    served = classes_by_resource(classes.values()).items()
    return {each: name for each, name in served if classes[name].extended_resource_name == each}


def selects(expression: str, device: Device) -> bool | str:
    """A text says why the CEL expression has no answer."""
    from berth.pods.plugins.devices.cel_selectors import evaluate, visible

    return evaluate(expression, visible(expression, device.traits))[0]
