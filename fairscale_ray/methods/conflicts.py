"""Combinations in which one method would undo another, or leave it nothing to do."""

from collections.abc import Mapping
from itertools import permutations

from fairscale_ray.errors import InputError
from fairscale_ray.methods.base import GroupMethod, Method
from fairscale_ray.methods.dfr import LastLayerRefit
from fairscale_ray.methods.group_threshold import GroupThreshold
from fairscale_ray.methods.groupdro import GroupDro
from fairscale_ray.methods.prior_offset import PriorOffset
from fairscale_ray.methods.reweigh import Reweigh
from fairscale_ray.methods.sampling import Balanced


def refuse_conflicts(methods: Mapping[str, Method]) -> None:
    grouped = {name: part for name, part in methods.items() if isinstance(part, GroupMethod)}
    for (name, part), (other_name, other) in permutations(grouped.items(), 2):
        if _undoes(part, other):
            both = ", ".join(dict.fromkeys([*part.attributes, *other.attributes]))
            raise InputError(
                f"{name} would undo part of what {other_name} does. Use one of them, or set {name}.attributes "
                f"and {other_name}.attributes to [{both}]"
            )
        if _balances_classes(part) and _balances_classes(other) and _labels_differ(part, other):
            raise InputError(f"{name} and {other_name} would undo each other. Give them the same `label`")
        if other.routes and _only_compares_groups(part) and set(part.attributes) <= set(other.attributes):
            raise InputError(
                f"under {other_name} each network sees one group, which leaves {name} nothing to act on. "
                f"Use one of them, or give {name}.attributes another attribute"
            )


def _undoes(part: GroupMethod, other: GroupMethod) -> bool:
    own, others = set(part.attributes), set(other.attributes)
    if isinstance(part, Balanced) and isinstance(other, Balanced):
        return own != others
    if isinstance(part, GroupThreshold):  # its thresholds replace those of the groups' networks
        return other.routes and not others <= own
    if isinstance(part, LastLayerRefit):  # its last layer replaces the one that the other shaped
        return _unties(other) and not others <= own
    if isinstance(part, GroupDro) and _balances_classes(other):  # it takes its attributes one at a time
        return not own <= others
    # Untying a label from one attribute ties it again to another that goes with the first.
    return _unties(part) and _unties(other) and not (own <= others or others <= own)


def _balances_classes(part: Method) -> bool:
    return isinstance(part, GroupDro) or (isinstance(part, Balanced) and part.by_label)


def _labels_differ(part: Method, other: Method) -> bool:
    return isinstance(part, Balanced) and isinstance(other, Balanced) and part.label != other.label


def _unties(part: Method) -> bool:
    """Whether it trains as if label and group were independent."""
    return _balances_classes(part) or isinstance(part, Reweigh | PriorOffset)


def _only_compares_groups(part: Method) -> bool:
    """What a plugin does is unknown, so it is let through."""
    built_in = type(part).__module__.startswith(f"{__package__}.")
    return built_in and not (part.after_training or _balances_classes(part))
