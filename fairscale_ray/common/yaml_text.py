"""YAML as a study or a protocol may use it: within limits of size, and with no key given twice."""

from itertools import chain
from typing import Any

import yaml

from fairscale_ray.common.errors import InputError

MOST_BYTES = 2**20
MOST_VALUES = 25_000


class _Loader(yaml.SafeLoader):
    """Counts each alias as all that it stands for, since a few lines of nested aliases can fill any memory."""

    values = characters = 0

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        is_alias = self.check_event(yaml.AliasEvent)
        waiting = [node := super().compose_node(parent, index)]
        while waiting:
            each = waiting.pop()
            self.values += 1
            if isinstance(each, yaml.ScalarNode):
                self.characters += len(each.value)
            elif is_alias and isinstance(each, yaml.CollectionNode):
                waiting += (
                    chain.from_iterable(each.value) if isinstance(each, yaml.MappingNode) else each.value
                )
            endless = is_alias and each.end_mark is None  # it lies inside its own anchor
            if endless or self.values > MOST_VALUES or self.characters > MOST_BYTES:
                raise InputError(
                    f"A study or protocol may hold {MOST_VALUES:,} values and 1 MB, counting each alias (*name) as "
                    "all that it stands for. This one holds more. Shorten its lists, and do not nest aliases."
                )
        return node

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                continue
            if key.value in seen:  # YAML would silently keep the last
                raise yaml.MarkedYAMLError(
                    problem=f"{key.value!r} is given twice", problem_mark=key.start_mark
                )
            seen.add(key.value)
        return super().construct_mapping(node, deep)


class _TextLoader(_Loader):
    """YAML 1.1 would read the keys `on` and `No` as true and false, and `010` as 8."""

    yaml_implicit_resolvers = {
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in _Loader.yaml_implicit_resolvers.items()
    }


def parse_yaml(text: str | bytes, source: object, as_text: bool = False) -> Any:
    """With `as_text`, every value but null stays as it was written."""
    try:
        return yaml.load(text, _TextLoader if as_text else _Loader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{source} is not valid YAML: {error}") from None
