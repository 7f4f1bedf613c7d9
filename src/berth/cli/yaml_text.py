"""Writes YAML that kubectl reads back as it was."""

import re
from collections.abc import Iterable

import yaml

# Strings that PyYAML would leave bare, and Kubernetes would take for a boolean or a number.
_AMBIGUOUS = re.compile(r"[yYnN]|[-+.\d][-+.\d_eEoOxXbBa-fA-F]*")


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def _represent(dumper: yaml.SafeDumper, text: str) -> yaml.ScalarNode:
    style = '"' if _AMBIGUOUS.fullmatch(text) else None
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _represent)


def as_yaml(documents: Iterable[object]) -> str:
    return yaml.dump_all(documents, Dumper=_Dumper, explicit_start=True, sort_keys=False)
