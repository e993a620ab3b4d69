"""`splits.csv`: in an output folder a patient keeps their split for good, and new patients are added."""

from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from fairscale_ray.cohort.build import Listing, split_cohort
from fairscale_ray.cohort.manifest import Cohort
from fairscale_ray.cohort.settings import DataSettings
from fairscale_ray.cohort.split_file import assignment_in, split_table
from fairscale_ray.cohort.splits import fold_columns, split_patients
from fairscale_ray.common.errors import some
from fairscale_ray.common.joins import among
from fairscale_ray.common.storage import Location
from fairscale_ray.common.tables import id_key, read_table, write_csv
from fairscale_ray.results.folder import SPLITS, FolderState
from fairscale_ray.results.format_1.splits import drawn_as_released, split_settings_in, trials_left
from fairscale_ray.results.record_file import read_parquet, read_provenance
from fairscale_ray.training.keys import changed_settings, dotted


@dataclass(frozen=True)
class HeldSplits:
    cohort: Cohort
    table: pd.DataFrame
    rule: dict[str, Any]
    refusal: str | None
    """Set if patients behind finished results would change their split, which takes --overwrite."""

    def save(self, out: Location) -> None:
        write_csv(self.table, out / SPLITS)
        replace(FolderState.of(out), split_rule=self.rule).save(out)


def hold_splits(listing: Listing, data: DataSettings, out: Location) -> HeldSplits:
    """Writes nothing. A changed `data.split` draws afresh."""
    rule, predictions = _rule(data), _any_predictions(out)
    if (out / SPLITS).info().size:
        earlier = read_table(out / SPLITS, ["patient"])
        earlier_rule = FolderState.of(out).split_rule
    else:
        earlier, earlier_rule = _recovered(listing, data, predictions, out)
    changes = list(changed_settings(rule if earlier_rule is None else earlier_rule, rule))
    same_folds = earlier is not None and list(earlier.columns[1:]) == fold_columns(data.split.folds)
    kept = earlier if same_folds and not changes else None
    assignment = split_patients(
        listing.cohort, data.split, listing.stated, None if kept is None else assignment_in(kept)
    )
    refusal = None
    if predictions and earlier is not None and (moved := _count_moved(assignment_in(earlier), assignment)):
        refusal = (
            f"{out} holds finished results, and {moved:,} of their patients would change split, because of "
            f"{some(changes) or 'the splits that the data now gives'}. Choose another --out, or run with "
            "--overwrite to replace them."
        )
    table = split_table(listing.cohort.rows["patient"], assignment, kept)
    return HeldSplits(split_cohort(listing.cohort, assignment, data), table, rule, refusal)


def _rule(data: DataSettings) -> dict[str, Any]:
    """Without paths, since a file may be moved."""
    stated = data.split.stated()
    rule = dotted(
        "data.split", stated | {name: "set" for name in ("file", "test_patients") if name in stated}
    )
    if data.split.positives_per_group:  # it promises so many for each of these
        rule |= dotted("data", {"labels": sorted(data.labels), "attributes.0": data.attributes[0]})
    return rule


def _count_moved(before: pd.DataFrame, after: pd.DataFrame) -> int:
    both = before.index.intersection(after.index)
    if list(before.columns) != list(after.columns):
        return len(both)
    return int((before.loc[both] != after.loc[both]).any(axis=1).sum())


def _any_predictions(out: Location) -> Location | None:
    """The newest, since an arm that has left the study may have older splits."""
    listing = (out / "predictions").listing(recursive=True)
    names = sorted(
        (name for name in listing if name.endswith(".parquet")), key=lambda name: -listing[name].mtime_ns
    )
    files = (out / "predictions" / name for name in names)
    return next((file for file in files if read_provenance(file)), None)


def _recovered(
    listing: Listing, data: DataSettings, predictions: Location | None, out: Location
) -> tuple[pd.DataFrame | None, dict[str, Any] | None]:
    """The splits and their rule, for a folder that has lost splits.csv or comes from 0.1.0, which wrote none."""
    provenance = read_provenance(predictions) if predictions else None
    is_format_1 = provenance["format_version"] == 1 if provenance else bool(trials_left(out / "work"))
    if not (provenance or is_format_1):
        return None, None
    settings = split_settings_in(out) or data.split
    rule = _rule(data.model_copy(update={"split": settings}))
    stated = listing.stated if rule == _rule(data) else None
    if is_format_1:
        assignment = drawn_as_released(listing.cohort, settings, stated)
    else:
        assignment = split_patients(listing.cohort, settings, stated, None)
    if predictions:
        assignment = _corrected(assignment, read_parquet(predictions))
    patients = listing.cohort.rows["patient"]
    return split_table(patients[among(id_key(patients), assignment.index)], assignment, None), rule


def _corrected(drawn: pd.DataFrame, predictions: pd.DataFrame) -> pd.DataFrame:
    """If the cohort has changed, so has the draw. Anyone whom the predictions lack may then have been trained on."""
    scored = predictions[predictions["split"].isin(["validation", "test"])]
    folded = len(drawn.columns) > 1
    known = pd.DataFrame(index=drawn.index)
    for fold, column in enumerate(drawn.columns):
        rows = scored[scored["fold"] == fold] if folded and "fold" in scored else scored
        known[column] = rows["split"].groupby(id_key(rows["patient"])).first()
    if (known.isna() | (known == drawn)).all(axis=None):
        return drawn
    return known.dropna(how="all").fillna("train") if folded else known.fillna("train")
