"""One command's dealings with MLflow, as the helper process sees them. The driver imports this, but not MLflow."""

import os
import traceback
from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from fairscale_ray.tracking.entries import Destination
from fairscale_ray.tracking.local_store import blank_store

if TYPE_CHECKING:
    from fairscale_ray.tracking.mirror import Mirror


class Fault(NamedTuple):
    kind: str
    traceback: str


_faults: list[Fault] = []


def begin(variables: Mapping[str, str], folder: str, needs_new_store: bool) -> None:
    """The seconds of work that need no results. The process may have served an earlier command."""
    os.environ.clear()
    os.environ.update(variables)
    os.chdir(folder)
    try_again()
    try:
        import fairscale_ray.tracking.mirror  # noqa: F401

        if needs_new_store:
            blank_store()
    except Exception:  # `log` meets it again, and reports it
        return


def try_again() -> None:
    _faults.clear()


def log(destination: Destination, step: str, *arguments: Any) -> None:
    """Call a method of `Mirror`. A store that has failed is left alone until `try_again`."""
    if _faults:
        return
    try:
        getattr(_mirror(destination), step)(*arguments)
    except Exception as error:
        _faults.append(Fault(type(error).__name__, traceback.format_exc()))
        _mirror.cache_clear()  # what it remembers of the store may now be wrong


def end() -> Fault | None:
    _mirror.cache_clear()
    return next(iter(_faults), None)


@cache
def _mirror(destination: Destination) -> "Mirror":
    from fairscale_ray.tracking.mirror import Mirror

    return Mirror(destination)
