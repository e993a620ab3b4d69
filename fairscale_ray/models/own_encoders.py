"""A user's own encoder: a class in a plugin file, or a module from Python.

A saved model names its encoder and never holds its code, so that loading one runs nothing.
"""

import ast
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field

from torch import nn

from fairscale_ray.common.errors import InputError
from fairscale_ray.common.plugins import run_plugin
from fairscale_ray.common.storage import fingerprint

_NAME = "fairscale_ray_encoder"
Factory = Callable[[], nn.Module]


def encoder[F: Factory](name: str) -> Callable[[F], F]:
    """Let studies name this class, or function that returns a module, as `model.name`."""

    def mark(factory: F) -> F:
        setattr(factory, _NAME, name)
        return factory

    return mark


@dataclass(frozen=True)
class OwnEncoder:
    """What it takes to build one in another process."""

    code: str
    """A hash of its code or, for a module, of its layers."""
    source: str | None = field(default=None, compare=False, repr=False)
    name: str = ""
    module: nn.Module | None = field(default=None, repr=False)

    @classmethod
    def of(cls, module: nn.Module) -> "OwnEncoder":
        if not isinstance(module, nn.Module):
            raise InputError(f"model.module takes a torch.nn.Module, not {module!r:.60}.")
        return cls(fingerprint(repr(module)), module=deepcopy(module).cpu())

    @classmethod
    def in_plugin(cls, source: str) -> dict[str, "OwnEncoder"]:
        code = fingerprint(ast.unparse(ast.parse(source)))  # comments and layout decide nothing
        return {name: cls(code, source, name) for name in _factories(source)}

    def build(self) -> nn.Module:
        return deepcopy(self.module) if self.module is not None else _factories(str(self.source))[self.name]()


def _factories(source: str) -> dict[str, Factory]:
    defined = vars(run_plugin(source)).values()
    return {vars(each)[_NAME]: each for each in defined if _NAME in getattr(each, "__dict__", ())}
