"""Measure and reduce demographic bias in medical-image classifiers.

Each command is a function of the same name. They load on first use, so that `audit` never pays for
torch or Ray.
"""

import sys
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fairscale_ray.common.errors import InputError
from fairscale_ray.common.versions import VERSION, is_audit_only

if TYPE_CHECKING:
    from fairscale_ray.commands.audit import audit
    from fairscale_ray.commands.check import check
    from fairscale_ray.commands.demo import demo
    from fairscale_ray.commands.explain import explain
    from fairscale_ray.commands.export import export
    from fairscale_ray.commands.figures import figures
    from fairscale_ray.commands.init import init
    from fairscale_ray.commands.inspect import inspect
    from fairscale_ray.commands.load import load
    from fairscale_ray.commands.plan import plan
    from fairscale_ray.commands.predict import predict
    from fairscale_ray.commands.repair import repair
    from fairscale_ray.commands.run import run
    from fairscale_ray.commands.ui import ui
    from fairscale_ray.models.own_encoders import encoder
    from fairscale_ray.models.wrapping import wrap

__version__ = VERSION
__all__ = [
    "InputError",
    "audit",
    "check",
    "demo",
    "encoder",
    "explain",
    "export",
    "figures",
    "init",
    "inspect",
    "load",
    "plan",
    "predict",
    "repair",
    "run",
    "ui",
    "wrap",
]

_FROM_SCORES = ("audit", "figures", "load", "plan", "repair")

# Ray puts a job's working directory on the path. If that is a checkout, its kernels must come with it.
_KERNELS = Path(__file__).parents[1] / "kernels"
if (_KERNELS / "fairscale_warp").is_dir() and str(_KERNELS) not in sys.path:
    sys.path.insert(0, str(_KERNELS))


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name not in _FROM_SCORES and is_audit_only():
        raise InputError(
            f"`{name}` needs torch and Ray, which fairscale-ray-audit leaves out. Uninstall it, and install "
            "fairscale-ray."
        )
    module = {"wrap": "models.wrapping", "encoder": "models.own_encoders"}.get(name, f"commands.{name}")
    return getattr(import_module(f"{__name__}.{module}"), name)
