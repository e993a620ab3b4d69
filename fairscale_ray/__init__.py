"""Measure and reduce demographic bias in medical-image classifiers.

Each command is a function of the same name. They load on first use, so that `audit` never pays for
torch or Ray.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fairscale_ray.errors import InputError

if TYPE_CHECKING:
    from fairscale_ray.commands.audit import audit
    from fairscale_ray.commands.demo import demo
    from fairscale_ray.commands.explain import explain
    from fairscale_ray.commands.init import init
    from fairscale_ray.commands.inspect import inspect
    from fairscale_ray.commands.predict import predict
    from fairscale_ray.commands.run import run
    from fairscale_ray.commands.ui import ui
    from fairscale_ray.training.predicting import wrap

__version__ = "0.1.0"
__all__ = ["InputError", "audit", "demo", "explain", "init", "inspect", "predict", "run", "ui", "wrap"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "training.predicting" if name == "wrap" else f"commands.{name}"
    return getattr(import_module(f"{__name__}.{module}"), name)
