"""YAML as a study may use it: within limits of size, and with no key given twice."""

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
                    f"A study may hold {MOST_VALUES:,} values and 1 MB, counting each alias (*name) as all that it "
                    "stands for. This one holds more. Shorten its lists, and do not nest aliases."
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


def parse_yaml(text: str | bytes, source: object) -> Any:
    try:
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{source} is not valid YAML: {error}") from None
