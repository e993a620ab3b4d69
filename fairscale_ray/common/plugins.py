"""Running a Python file that the user has named."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import ModuleType

from fairscale_ray.common.errors import InputError
from fairscale_ray.common.storage import Location, fingerprint

PREFIX = "fairscale_ray_plugin_"


@contextmanager
def plugin_source(file: str) -> Iterator[str]:
    """Whatever goes wrong in reading or running it is named as that file's fault."""
    try:
        yield Location.of(file).read_bytes().decode("utf-8-sig")
    except Exception as error:
        raise InputError(f"plugins: cannot load {file}: {type(error).__name__}: {error}") from None


def plugin_modules() -> list[ModuleType]:
    return [module for name, module in sys.modules.items() if name.startswith(PREFIX)]


@cache
def run_plugin(source: str) -> ModuleType:
    module = ModuleType(PREFIX + fingerprint(source))
    sys.modules[module.__name__] = module
    exec(compile(source, "<plugin>", "exec"), module.__dict__)
    return module
