"""The groups of new patients, as a model or a rule knows them."""

from collections.abc import Iterable, Sequence

import pandas as pd

from fairscale_ray.common.errors import InputError, some
from fairscale_ray.common.groups import spelling_key


def respell(groups: pd.Series, names: Iterable[str]) -> pd.Series:
    """Each group as `names` spells it. A crossed group, such as `Female × White`, is matched part by part."""

    def key(cells: pd.Series) -> pd.Series:
        return spelling_key(cells).str.replace(r"\.* × ", " × ", regex=True)

    known, (codes, distinct) = (
        pd.Series(list(names), dtype="str"),
        pd.factorize(groups, use_na_sentinel=False),
    )
    stated = pd.Series(distinct)
    respelt = key(stated).map(dict(zip(key(known), known, strict=True))).fillna(stated).astype("str")
    return respelt.take(codes).set_axis(groups.index).rename(groups.name)


def known_groups(groups: pd.Series, names: Sequence[str], attribute: str, knower: str = "model") -> pd.Series:
    groups = respell(groups, names)
    if len(unknown := groups[groups.notna() & ~groups.isin(names)].unique()):
        raise InputError(
            f"This {knower} does not know the {attribute} {some(map(repr, unknown))}. It knows {some(names, 40)}. "
            "Write one of those, or leave the cell empty to get what a patient of unknown group gets."
        )
    return groups
