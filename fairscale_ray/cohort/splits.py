"""Training, validation and test, always by patient."""

import numpy as np
import pandas as pd

from fairscale_ray.cohort.draws import draw_images, lottery
from fairscale_ray.cohort.manifest import SPLITS, THINNED, Cohort
from fairscale_ray.cohort.settings import DataSettings, SplitSettings
from fairscale_ray.errors import InputError, some, suggest
from fairscale_ray.groups import group_order
from fairscale_ray.tables import split_names


def fold_splits(cohort: Cohort, settings: DataSettings) -> list[np.ndarray]:
    """Per fold, each row's split: train, validation, test or thinned."""
    folds = (
        _folds(cohort, settings.split) if settings.split.folds else [cohort.rows["split"].to_numpy(object)]
    )
    return [_thinned(cohort, split, settings) for split in folds]


def split_patients(cohort: Cohort, settings: SplitSettings, tested: pd.Series | None = None) -> np.ndarray:
    """Each row's split (that of the first fold), given the test patients or drawing them."""
    rows, patients = cohort.rows, _lined_up(cohort, settings.seed)
    if settings.folds:
        return _folds(cohort, settings)[0]
    if tested is not None:
        in_test = patients.isin(tested)
    elif settings.positives_per_group:
        in_test = patients.isin(rows["patient"][_equal_positives(cohort, settings)])
    else:
        in_test = _evenly(len(patients), settings.test)
    return _with_validation(cohort, patients, in_test, settings.validation)


def given_split(cohort: Cohort, given: pd.Series, settings: SplitSettings) -> np.ndarray:
    """A split that came with the data. If it has no validation patients, training gives some."""
    rows, split = cohort.rows, split_names(given)
    if not (known := split.isin(SPLITS)).all():
        odd = given[~known].fillna("(blank)").unique()
        raise InputError(f"The split must be train, validation or test, not {some(odd)}. Correct those rows.")
    splits_of_patient = split.groupby(rows["patient"]).nunique()
    if len(shared := splits_of_patient.index[splits_of_patient > 1]):
        raise InputError(
            f"The given split puts {len(shared):,} patient(s) in more than one split: {some(shared)}. "
            "Keep each patient in one, or set data.split.official to false to draw a split by patient."
        )
    if not (split == "validation").any():
        return split_patients(cohort, settings, rows["patient"][split == "test"])
    return _complete(split.to_numpy(object))


def _lined_up(cohort: Cohort, seed: int) -> pd.Index:
    """Patients by group and first label, shuffled within those: even steps along them are stratified."""
    rows = cohort.rows
    codes, patients = pd.factorize(rows["patient"])
    columns = (*cohort.attributes, cohort.labels[0])
    strata = (
        pd.DataFrame({name: pd.factorize(rows[name], sort=True)[0] for name in columns}).groupby(codes).max()
    )
    # The first attribute and label come first, as the finer strata of a small cohort hold one patient each.
    keys = [strata[name] for name in (columns[0], columns[-1], *columns[1:-1])]
    return patients[np.lexsort([lottery(patients, seed, "split"), *keys[::-1]])]


def _evenly(count: int, share: float) -> np.ndarray:
    """Marks that share of positions, evenly spaced: at least one, and not all."""
    wanted = min(max(round(count * share), 1), count - 1)
    marked = np.zeros(count, bool)
    marked[((np.arange(wanted) + 0.5) * count / max(wanted, 1)).astype(int)] = True
    return marked


def _with_validation(cohort: Cohort, patients: pd.Index, in_test: np.ndarray, share: float) -> np.ndarray:
    split = np.full(len(patients), "test", object)
    split[~in_test] = np.where(_evenly(int((~in_test).sum()), share), "validation", "train")
    return _complete(split[patients.get_indexer(pd.Index(cohort.rows["patient"]))])


def _folds(cohort: Cohort, settings: SplitSettings) -> list[np.ndarray]:
    patients, folds = _lined_up(cohort, settings.seed), settings.folds or 1
    fold = np.arange(len(patients)) % folds
    return [
        _with_validation(cohort, patients, fold == tested, settings.validation) for tested in range(folds)
    ]


def _equal_positives(cohort: Cohort, settings: SplitSettings) -> np.ndarray:
    """Each group × label is drawn independently, so one image can serve several."""
    rows, attribute, wanted = cohort.rows, cohort.attributes[0], settings.positives_per_group or 0
    drawn = np.zeros(len(rows), bool)
    for group in group_order(rows[attribute]):
        for label in cohort.labels:
            cell = (rows[attribute] == group) & (rows[label] == 1)
            if cell.sum() < wanted:
                raise InputError(
                    f"{attribute} {group} has {cell.sum()} images with {label}, not {wanted}. "
                    "Lower data.split.positives_per_group, or leave out that group or label."
                )
            drawn |= draw_images(rows, cell, wanted, settings.seed, "test", group, label)
    return drawn


def _thinned(cohort: Cohort, split: np.ndarray, settings: DataSettings) -> np.ndarray:
    rows, thinned = cohort.rows, split.copy()
    for cell in settings.thin:
        groups = group_order(rows[cell.attribute])
        if cell.group not in groups:
            raise InputError(
                f"data.thin: {cell.attribute} has no group {cell.group!r}. {suggest(cell.group, groups)}"
            )
        members = ((rows[cell.attribute] == cell.group) & (rows[cell.label] == cell.value)).to_numpy()
        for name in cell.splits:
            among = members & (thinned == name)
            kept = draw_images(rows, among, round(cell.keep * among.sum()), settings.split.seed, "thin")
            thinned[among & ~kept] = THINNED
    return _complete(thinned) if settings.thin else thinned


def _complete(split: np.ndarray) -> np.ndarray:
    if empty := [name for name in SPLITS if not (split == name).any()]:
        raise InputError(
            f"No patient is left for {' or '.join(empty)}. A study needs all three splits: add patients, "
            "or check data.split, data.thin and any split column."
        )
    return split
