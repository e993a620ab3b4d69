"""The splits of a folder of format 1, which kept no list of them."""

import numpy as np
import pandas as pd
import yaml

from fairscale_ray.cohort.manifest import Cohort
from fairscale_ray.cohort.settings import SplitSettings
from fairscale_ray.cohort.splits import fold_columns, split_patients
from fairscale_ray.common.lottery import lottery
from fairscale_ray.common.storage import Location
from fairscale_ray.common.tables import id_key
from fairscale_ray.common.wholeness import whole_json


def trials_left(work: Location) -> list[Location]:
    """The folders of the finished trials of format 1."""
    folders = (work / "trials" / name for name in (work / "trials").listing())
    return [each for each in folders if (whole_json(each / "model.json") or {}).get("format_version") == 1]


def split_settings_in(out: Location) -> SplitSettings | None:
    """Those of the last run that finished."""
    file = out / "study.resolved.yaml"
    return (
        SplitSettings.parse(yaml.safe_load(file.read_bytes())["data"]["split"]) if file.info().size else None
    )


def drawn_as_released(cohort: Cohort, settings: SplitSettings, stated: pd.DataFrame | None) -> pd.DataFrame:
    """0.1.0 lined the patients up and took them at even steps."""
    patients = _lined_up(cohort, settings.seed)
    if stated is not None or settings.positives_per_group:  # these choose the test patients as they did then
        given = split_patients(cohort, settings, stated, None)
        if stated is not None and (stated == "validation").any(axis=None):
            return given
        tested = [given.iloc[:, 0].loc[patients].to_numpy() == "test"]
    elif settings.folds:
        tested = [np.arange(len(patients)) % settings.folds == fold for fold in range(settings.folds)]
    else:
        tested = [_evenly(len(patients), settings.test)]
    assignment = pd.DataFrame(index=patients)
    for column, in_test in zip(fold_columns(settings.folds), tested, strict=True):
        split = np.full(len(patients), "test", object)
        split[~in_test] = np.where(_evenly(int((~in_test).sum()), settings.validation), "validation", "train")
        assignment[column] = split
    return assignment


def _lined_up(cohort: Cohort, seed: int) -> pd.Index:
    codes, patients = pd.factorize(cohort.rows["patient"])
    first, *others = cohort.attributes
    columns = [first, cohort.labels[0], *others]
    strata = pd.DataFrame({name: pd.factorize(cohort.rows[name], sort=True)[0] for name in columns})
    by_patient = strata.groupby(codes).max()
    order = np.lexsort([lottery(patients, seed, "split"), *(by_patient[name] for name in reversed(columns))])
    return pd.Index(id_key(patients.to_series()).iloc[order])


def _evenly(count: int, share: float) -> np.ndarray:
    wanted = min(max(round(count * share), 1), count - 1)
    marked = np.zeros(count, bool)
    marked[((np.arange(wanted) + 0.5) * count / max(wanted, 1)).astype(int)] = True
    return marked
