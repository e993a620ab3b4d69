"""Which rows each of a model's networks learns from. Only a stratified model has more than one."""

from collections.abc import Sequence

from fairscale_ray.common.rows import Rows
from fairscale_ray.common.small_cells import enough
from fairscale_ray.methods.recipe import MethodSpec


def routing_attributes(methods: Sequence[MethodSpec]) -> tuple[str, ...]:
    return next((method.attributes for method in methods if method.kind.routes), ())


def split_by_route(train: Rows, validation: Rows, route_by: Sequence[str]) -> dict[str, tuple[Rows, Rows]]:
    """Each network's group, with that group's training rows, and its validation rows unless they are too few."""
    validation_groups, routes = validation.cell_names(route_by), {}
    for route, members in train.by_cell(route_by).items():
        own = validation.take(validation_groups == route)
        routes[route] = train.take(members), own if enough(own.count_patients()) else validation
    return routes
