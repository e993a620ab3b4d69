"""Combinations in which one method would undo another, or leave it nothing to do."""

from collections.abc import Mapping
from itertools import permutations

from fairscale_ray.common.errors import InputError
from fairscale_ray.methods.base import GroupMethod, Method
from fairscale_ray.methods.dfr import LastLayerRefit
from fairscale_ray.methods.domain_independent import DomainIndependent
from fairscale_ray.methods.equalise import Equalise
from fairscale_ray.methods.group_threshold import GroupThreshold
from fairscale_ray.methods.groupdro import GroupDro
from fairscale_ray.methods.leace import Leace
from fairscale_ray.methods.prior_offset import PriorOffset
from fairscale_ray.methods.reweigh import Reweigh
from fairscale_ray.methods.sampling import Balanced

NEW_HEADS = (LastLayerRefit, Leace, DomainIndependent)


def refuse_conflicts(methods: Mapping[str, Method]) -> None:
    for (name, method), (other_name, other) in permutations(methods.items(), 2):
        if method.overrides("repair") and other.routes:
            raise InputError(
                f"{name} compares groups within one network, and {other_name} gives each its own"
            )
        if isinstance(method, NEW_HEADS) and isinstance(other, NEW_HEADS):
            raise InputError(f"{name} and {other_name} each replace the last layer. Use one of them")
    grouped = {name: method for name, method in methods.items() if isinstance(method, GroupMethod)}
    for (name, method), (other_name, other) in permutations(grouped.items(), 2):
        removes_prevalence = _unties(other) or isinstance(other, (*NEW_HEADS, Equalise))
        if method.calibrates and removes_prevalence and set(method.attributes) & set(other.attributes):
            raise InputError(
                f"{name} would put back the difference that {other_name} removes. Use one of them"
            )
        if _undoes(method, other):
            both = ", ".join(dict.fromkeys([*method.attributes, *other.attributes]))
            raise InputError(
                f"{name} would undo part of what {other_name} does. Use one of them, or set {name}.attributes "
                f"and {other_name}.attributes to [{both}]"
            )
        if _balances_classes(method) and _balances_classes(other) and _labels_differ(method, other):
            raise InputError(f"{name} and {other_name} would undo each other. Give them the same `label`")
        if other.routes and _only_compares_groups(method) and set(method.attributes) <= set(other.attributes):
            raise InputError(
                f"under {other_name} each network sees one group, which leaves {name} nothing to act on. "
                f"Use one of them, or give {name}.attributes another attribute"
            )


def _undoes(method: GroupMethod, other: GroupMethod) -> bool:
    own, others = set(method.attributes), set(other.attributes)
    if isinstance(method, Balanced) and isinstance(other, Balanced):
        return own != others
    if isinstance(method, GroupThreshold):  # its thresholds replace those of the groups' networks
        return other.routes and not others <= own
    if isinstance(method, LastLayerRefit):  # its last layer replaces the one that the other shaped
        return _unties(other) and not others <= own
    if isinstance(method, GroupDro) and _balances_classes(other):  # it takes its attributes one at a time
        return not own <= others
    # Untying a label from one attribute ties it again to another that goes with the first.
    return _unties(method) and _unties(other) and not (own <= others or others <= own)


def _balances_classes(method: Method) -> bool:
    return isinstance(method, GroupDro) or (isinstance(method, Balanced) and method.by_label)


def _labels_differ(method: Method, other: Method) -> bool:
    return isinstance(method, Balanced) and isinstance(other, Balanced) and method.label != other.label


def _unties(method: Method) -> bool:
    """Whether it trains as if label and group were independent."""
    return _balances_classes(method) or isinstance(method, Reweigh | PriorOffset)


def _only_compares_groups(method: Method) -> bool:
    """What a plugin does is unknown, so it is let through."""
    built_in = type(method).__module__.startswith(f"{__package__}.")
    return built_in and not (method.after_training or _balances_classes(method))
