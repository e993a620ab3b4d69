"""The rules that decide which images stay. Each drops through `Cohort.without`, so each is counted."""

import numpy as np
import pandas as pd

from fairscale_ray.cohort.draws import draw_images
from fairscale_ray.cohort.manifest import Cohort
from fairscale_ray.cohort.readers.records import Records
from fairscale_ray.cohort.settings import DataSettings
from fairscale_ray.common.ages import in_years
from fairscale_ray.common.errors import InputError, suggest
from fairscale_ray.common.groups import assign_groups, attribute_name, group_order, source_columns
from fairscale_ray.common.tables import find_column, settle_uncertain

RECORD = "\0record"  # a working column: each row's position in the reader's records


def finding(records: Records, name: str, settings: DataSettings) -> pd.Series:
    """One finding by the study's name for it, under the study's policy for uncertain labels."""
    return settle_uncertain(_stated(records, name, settings), settings.uncertain).astype(np.float32)


def ages(records: Records) -> pd.Series:
    """In years; NaN where the dataset gives none, or a band such as `40-59`."""
    if (age := find_column(records.table, "age")) is None:
        return pd.Series(np.nan, records.table.index)
    return in_years(records.table[age])


def exclusions(records: Records, settings: DataSettings, masks: pd.DataFrame | None) -> dict[str, pd.Series]:
    """The rules that judge each record on its own, in the order of the flow table."""
    rules = dict(records.exclusions)
    if any("age" in source_columns(spec.lower()) for spec in settings.attributes):
        (least, most), years = settings.age_range, ages(records)
        rules[f"age outside {least:g} to {most:g}"] = (years < least) | (years > most)
    specs = {attribute_name(spec): spec for spec in settings.attributes}
    for name, kept in settings.keep_groups.items():
        groups = assign_groups(records.table, specs.get(name, name))
        present = group_order(groups)
        for group in kept:
            if group.casefold() not in map(str.casefold, present):
                raise InputError(
                    f"data.keep_groups: {name} has no group {group!r}. {suggest(group, present)}"
                )
        rules[f"{name} is none of {', '.join(kept)}"] = ~groups.str.casefold().isin(map(str.casefold, kept))
    if settings.uncertain == "drop":
        stated = pd.concat([_stated(records, name, settings) for name in settings.labels], axis=1)
        rules["an uncertain label"] = (stated == -1).any(axis=1)
    if settings.single_label:
        counted = [1, -1] if settings.uncertain == "positive" else [1]
        rules["more than one finding"] = records.findings.isin(counted).sum(axis=1) > 1
    if settings.only_findings:
        listed = pd.concat([finding(records, name, settings) for name in settings.only_findings], axis=1)
        rules["none of the chosen findings"] = ~(listed == 1).any(axis=1)
    if masks is not None:
        rules["no mask"] = masks["mask"].isna()
        if "rca" in masks:
            least = settings.masks.least_rca
            rules[f"mask quality (RCA) below {least:g}"] = ~(masks["rca"] >= least)
    return rules


def capped(cohort: Cohort, records: Records, settings: DataSettings) -> Cohort:
    for name, most in settings.cap.items():
        positive = finding(records, name, settings).to_numpy()[cohort.rows[RECORD]] == 1
        kept = draw_images(cohort.rows, positive, most, settings.split.seed, "cap", name)
        cohort = cohort.without(positive & ~kept, f"{name} beyond the cap of {most:,}")
    return cohort


def one_per_patient(cohort: Cohort, records: Records) -> Cohort:
    rows = cohort.rows
    time = 0 if records.time is None else records.time.to_numpy()[rows[RECORD]]
    ranked = rows[["patient", "image"]].assign(negated=-rows[list(cohort.labels)].sum(axis=1), time=time)
    later = ranked.sort_values(["negated", "time", "image"])["patient"].duplicated().sort_index()
    return cohort.without(later, "another image of the same patient")


def _stated(records: Records, name: str, settings: DataSettings) -> pd.Series:
    own_name = settings.label_map.get(name, name)
    if own_name is None:
        return pd.Series(np.nan, records.table.index)
    if (found := find_column(records.findings, own_name)) is None:
        raise InputError(
            f"The {settings.format} dataset has no label {own_name!r}. "
            f"{suggest(own_name, records.findings.columns)} "
            "data.label_map can give its name there."
        )
    return records.findings[found]
