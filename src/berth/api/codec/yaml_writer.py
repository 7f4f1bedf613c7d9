"""Writes YAML that Kubernetes reads back as it was meant."""

from collections.abc import Iterable

import yaml
from yaml.representer import SafeRepresenter

from berth.api.codec.yaml_reader import resolve


class _Representer(SafeRepresenter):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        # PyYAML would leave y and 1e3 bare, and Kubernetes would not read them back as text.
        style = "|" if "\n" in text else None if resolve(text) == text else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)

    def ignore_aliases(self, data: object) -> bool:
        return True


_Representer.add_representer(str, _Representer.represent_text)


class Dumper(yaml.SafeDumper, _Representer):
    """A YAML dumper whose layout can be overridden."""


class FastDumper(yaml.CSafeDumper, _Representer):
    """A YAML dumper on libyaml, for output that grows with the cluster."""


def to_yaml(
    document: object, sort_keys: bool = False, dumper: type[Dumper | FastDumper] = Dumper
) -> str:
    return yaml.dump(document, Dumper=dumper, allow_unicode=True, sort_keys=sort_keys, width=2**30)


def to_yaml_stream(documents: Iterable[object]) -> str:
    return "".join(f"---\n{to_yaml(each, dumper=FastDumper)}" for each in documents)
