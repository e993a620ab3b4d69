"""Training, validation and test, always by patient.

A patient's split is what the data states, else what the output folder holds, else drawn. Each of the three is an
*assignment*: a table of splits with a row per patient, indexed by `id_key`, and a column per fold.
"""

import numpy as np
import pandas as pd

from fairscale_ray.cohort.draws import draw_images, stratified_ranks
from fairscale_ray.cohort.manifest import SPLITS, Cohort
from fairscale_ray.cohort.settings import SplitSettings
from fairscale_ray.common.errors import InputError, some
from fairscale_ray.common.groups import group_order
from fairscale_ray.common.tables import id_key, split_names

MOST_STRATIFYING_LABELS = 20


def fold_columns(folds: int | None) -> list[str]:
    return [f"split_in_fold_{fold}" for fold in range(folds)] if folds else ["split"]


def as_assignment(patients: pd.Series, splits: pd.DataFrame) -> pd.DataFrame:
    """From splits as people spell them, with any number of rows per patient."""
    names = splits.apply(split_names)
    if len(odd := splits.to_numpy(object, na_value="(blank)")[~names.isin(SPLITS)]):
        raise InputError(
            f"The split must be train, validation or test, not {some(pd.unique(odd))}. Correct those rows."
        )
    keys = id_key(patients)
    by_patient = names.groupby(keys)
    divided = (by_patient.nunique() > 1).any(axis=1)
    if len(shared := patients[keys.isin(divided.index[divided])].unique()):
        raise InputError(
            f"The given split puts {len(shared):,} patient(s) in more than one split: {some(shared)}. "
            "Keep each patient in one, or set data.split.official to false to draw a split by patient."
        )
    return by_patient.first()


def split_patients(
    cohort: Cohort, settings: SplitSettings, stated: pd.DataFrame | None, held: pd.DataFrame | None
) -> pd.DataFrame:
    """The assignment of the cohort's patients. If `stated` has no validation patients, training gives some."""
    strata = _strata(cohort)
    if stated is None and held is not None and (held.index.get_indexer(strata.index) >= 0).all():
        return held.loc[strata.index]
    tested = _drawn_test(cohort, strata, settings)
    assignment = pd.DataFrame(index=strata.index)
    for column, in_test in zip(fold_columns(settings.folds), tested, strict=True):
        known = [each[column].reindex(strata.index) for each in (held, stated) if each is not None]
        for split in known:
            in_test = np.where(split.isna(), in_test, split == "test")
        in_validation = np.zeros(len(strata), bool)
        ranks = stratified_ranks(strata[~in_test], settings.seed, "validation")
        in_validation[~in_test] = _lowest(ranks, settings.validation)
        for split in known:
            if (split == "validation").any():
                in_validation = np.where(
                    split.isin(["train", "validation"]), split == "validation", in_validation
                )
        assignment[column] = np.select([in_test, in_validation], ["test", "validation"], "train")
    return assignment


def require_every_split(split: np.ndarray) -> None:
    if empty := [name for name in SPLITS if name not in split]:
        raise InputError(
            f"No patient is left for {' or '.join(empty)}. A study needs all three splits: add patients, "
            "or check data.split, data.thin and any split column."
        )


def _strata(cohort: Cohort) -> pd.DataFrame:
    """A code per patient for each attribute, then each label. By name, so that their order is of no account."""
    columns = [*sorted(cohort.attributes), *sorted(cohort.labels)[:MOST_STRATIFYING_LABELS]]
    codes = pd.DataFrame({name: pd.factorize(cohort.rows[name], sort=True)[0] for name in columns})
    return codes.groupby(id_key(cohort.rows["patient"])).max()


def _drawn_test(cohort: Cohort, strata: pd.DataFrame, settings: SplitSettings) -> list[np.ndarray]:
    """Per fold, whether each patient is tested."""
    if settings.positives_per_group:
        drawn = cohort.rows["patient"][_equal_positives(cohort, settings.positives_per_group, settings.seed)]
        return [strata.index.isin(id_key(drawn))]
    ranks = stratified_ranks(strata, settings.seed, "test")
    if settings.folds:
        return [ranks * settings.folds // len(ranks) == fold for fold in range(settings.folds)]
    return [_lowest(ranks, settings.test)]


def _lowest(ranks: np.ndarray, share: float) -> np.ndarray:
    """Marks that share of the ranks: at least one, and not all."""
    return ranks < min(max(round(len(ranks) * share), 1), len(ranks) - 1)


def _equal_positives(cohort: Cohort, wanted: int, seed: int) -> np.ndarray:
    """Each group × label is drawn independently, so one image can serve several."""
    rows, attribute = cohort.rows, cohort.attributes[0]
    drawn = np.zeros(len(rows), bool)
    for group in group_order(rows[attribute]):
        for label in cohort.labels:
            cell = (rows[attribute] == group) & (rows[label] == 1)
            if cell.sum() < wanted:
                raise InputError(
                    f"{attribute} {group} has {cell.sum()} images with {label}, not {wanted}. "
                    "Lower data.split.positives_per_group, or leave out that group or label."
                )
            drawn |= draw_images(rows, cell, wanted, seed, "test", group, label)
    return drawn
