"""Whether an external cohort holds the study's own images or patients."""

import os

import numpy as np
import pandas as pd

from fairscale_ray.cohort.manifest import Cohort
from fairscale_ray.common.errors import InputError, some
from fairscale_ray.common.joins import among
from fairscale_ray.common.tables import id_key

# Formats whose patient ids come from one register.
REGISTERS = {
    "nih": "nih",
    "mimic": "mimic",
    "adni": "adni",
    "papila": "papila",
    "chexpert": "chexpert",
    "chexpert-plus": "chexpert",
}
LONG_ID = 6  # characters, after any prefix
BEYOND_CHANCE = 1e-6


def refuse_shared_images(images: pd.Series) -> None:
    if len(images):
        raise InputError(
            f"{len(images):,} of its images are the study's own, or copies of them: {some(images)}. "
            "An external cohort must be new to the study. Remove those patients from one of the two."
        )


def refuse_shared_files(own: Cohort, external: Cohort) -> None:
    refuse_shared_images(external.rows["image"][among(_files(external), _files(own))])


def _files(cohort: Cohort) -> pd.Series:
    """Paths, made alike where two roots differ by a `..`."""
    return cohort.rows["path"].map(os.path.normpath, na_action="ignore")


def refuse_shared_patients(own: Cohort, external: Cohort, formats: tuple[str, str]) -> None:
    attributes = [name for name in own.attributes if name in external.attributes]
    ours, theirs = _patients(own, attributes).align(_patients(external, attributes), "inner", axis=0)
    register, other_register = map(REGISTERS.get, formats)
    if register and other_register:
        shared = ours.index if register == other_register else ours.index[:0]
    else:
        is_long = ours.index.str.replace(r"^[a-z]*[\W_]*0*", "", regex=True).str.len() >= LONG_ID
        # Strangers seldom share a long id, but two counts from 1 share every short one.
        by_long = _same_people(ours[is_long], theirs[is_long], most_chance=1)
        by_short = _same_people(ours[~is_long], theirs[~is_long], BEYOND_CHANCE)
        shared = ours.index[np.where(is_long, by_long, by_short)]
    if len(shared):
        raise InputError(
            f"{len(shared):,} of its patients are the study's own: {some(shared)}. Remove them from one of the "
            "two cohorts. If they are other people with the same ids, give this cohort's ids a prefix."
        )


def _patients(cohort: Cohort, attributes: list[str]) -> pd.DataFrame:
    """Each patient's first stated groups, by id."""
    return cohort.rows[attributes].groupby(id_key(cohort.rows["patient"])).first()


def _same_people(ours: pd.DataFrame, theirs: pd.DataFrame, most_chance: float) -> bool:
    """Whether these ids have the same groups in both cohorts, as strangers would with at most that chance."""
    from scipy.special import bdtrc  # a sixth of a rerun's time, for the few studies that come here

    if ours.index.empty:
        return False
    chance, agree = 1.0, np.ones(len(ours), bool)
    for name in ours:
        stated = ours[name].notna() & theirs[name].notna()
        agree &= (~stated | (ours[name] == theirs[name])).to_numpy()
        shares = [each[name][stated].value_counts(normalize=True) for each in (ours, theirs)]
        chance *= min(1.0, 1 - stated.mean() + stated.mean() * shares[0].mul(shares[1], fill_value=0).sum())
    nearer_all_than_chance = agree.mean() >= (1 + chance) / 2  # not all, since patients age
    return bool(nearer_all_than_chance and bdtrc(agree.sum() - 1, len(agree), chance) <= most_chance)
