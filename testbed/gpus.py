"""The profile that docs/gpus.md gives, so that what is tested and measured is what users copy."""

import re
from pathlib import Path

import yaml

from testbed.objects import Manifest


def packing_config() -> Manifest:
    page = (Path(__file__).parents[1] / "docs" / "gpus.md").read_text()
    return yaml.safe_load(re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)[0])
