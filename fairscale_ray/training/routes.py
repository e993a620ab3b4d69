"""Which rows each of a model's networks learns from. Only a stratified model has more than one."""

from collections.abc import Sequence

from fairscale_ray.methods.recipe import Part
from fairscale_ray.rows import Rows
from fairscale_ray.training.card import EVERYONE


def routing_attributes(parts: Sequence[Part]) -> tuple[str, ...]:
    return next((part.settings["attributes"] for part in parts if part.build().routes), ())


def split_by_route(train: Rows, validation: Rows, route_by: Sequence[str]) -> dict[str, tuple[Rows, Rows]]:
    """Each network's group, with that group's training and validation rows."""
    if not route_by:
        return {EVERYONE: (train, validation)}
    train_groups, validation_groups = train.cell_names(route_by), validation.cell_names(route_by)
    return {
        route: (train.take(train_groups == route), validation.take(validation_groups == route))
        for route in sorted(set(train_groups) - {EVERYONE})
    }
