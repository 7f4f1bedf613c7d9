"""Writes YAML that Kubernetes reads back as it was meant."""

import sys
from collections.abc import Iterable

import yaml

from berth.api.yaml_reader import resolve


class Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        # PyYAML would leave y and 1e3 bare, and Kubernetes would not read them back as text.
        style = "|" if "\n" in text else None if resolve(text) == text else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)

    def ignore_aliases(self, data: object) -> bool:
        return True


Dumper.add_representer(str, Dumper.represent_text)


def to_yaml(document: object, sort_keys: bool = False, dumper: type[Dumper] = Dumper) -> str:
    return yaml.dump(
        document, Dumper=dumper, allow_unicode=True, sort_keys=sort_keys, width=sys.maxsize
    )


def to_yaml_stream(documents: Iterable[object]) -> str:
    return "".join(f"---\n{to_yaml(each)}" for each in documents)
