"""Keeping NumPy's and SciPy's threads out of torch's way."""

from contextlib import AbstractContextManager
from functools import cache

from threadpoolctl import ThreadpoolController


def one_blas_thread() -> AbstractContextManager[object]:
    """OpenBLAS's threads spin while idle. Where small NumPy and torch calls alternate, torch then runs 4x slower."""
    return _openblas().limit(limits=1)


@cache
def _openblas() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  # it has a copy of its own, which must be loaded to be found

    return ThreadpoolController().select(internal_api="openblas")
