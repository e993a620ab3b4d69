"""An audit's tables as they may be shared: in a report, in LaTeX or in MLflow. Each gains the column `step`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fairscale_ray.auditing.disclosure import FINEST
from fairscale_ray.auditing.measure import NO_THRESHOLD, NOT_PROBABILITIES, OTHER_MIX, UNMATCHED
from fairscale_ray.auditing.metrics import GAP, IS_OVER_SOME_LABELS, MISSING, TOO_FEW
from fairscale_ray.auditing.verdicts import FAIL, PASS
from fairscale_ray.common.small_cells import CountRule, enough

LEAST_CHANGE = 0.01
_CELL = ["label", "attribute", "group", "metric"]
_MEASURED_BY = {
    "parity_difference": ["selection_rate"],
    "disparate_impact": ["selection_rate"],
    "equalised_odds": ["tpr", "fpr"],
}


@dataclass(frozen=True)
class Shared:
    metrics: pd.DataFrame
    gaps: pd.DataFrame
    comparisons: pd.DataFrame
    floors: pd.DataFrame
    non_inferiority: pd.DataFrame
    differences: pd.DataFrame


def shared_metrics(
    metrics: pd.DataFrame, steps: pd.Series, counts: pd.DataFrame, rule: CountRule
) -> pd.DataFrame:
    table = _by_group(metrics, steps, ["estimate"])
    behind = counts.set_index(_CELL[:3])["positive_patients"]
    behind = behind.reindex(pd.MultiIndex.from_frame(table[_CELL[:3]])).fillna(0).to_numpy()
    return table.assign(
        images=rule.value(table["images"], table["patients"]),
        patients=rule.value(table["patients"], table["patients"]),
        positives=rule.value(table["positives"], behind),
        patients_used=rule.value(table["patients_used"], table["patients_used"]),
    )


def shared_gaps(gaps: pd.DataFrame, steps: pd.Series, metrics: pd.DataFrame) -> pd.DataFrame:
    """Also gains `beyond_noise`, which outlives the rounding of the lower bound."""
    step = _gap_steps(gaps, steps, metrics)
    table = _coarsened(gaps.assign(beyond_noise=gaps["low"] > 0), step, ["gap", "worst", "best"])
    margin = table["margin"]
    table["high"] = table["high"].mask((table["verdict"] == PASS) & (table["high"] > margin), margin)
    table["low"] = table["low"].mask((table["verdict"] == FAIL) & (table["low"] < margin), margin)
    # From the rounded groups, or two roundings of one value would narrow it down.
    rounded = (step > 0) & table["best"].notna() & (table["metric"] != "calibration_in_the_large")
    table["gap"] = table["gap"].mask(rounded, (table["best"] - table["worst"]).abs().round(2))
    table.loc[step > 0, ["median_distance", "mean_pairwise"]] = np.nan
    # Whole, this would give away the exact number of positive patients.
    needed = table["more_positive_patients"].map(lambda number: float(f"{number:.2g}"))
    return table.assign(note="", more_positive_patients=needed)


def shared_comparisons(
    comparisons: pd.DataFrame, steps: pd.Series, metrics: pd.DataFrame, rule: CountRule
) -> pd.DataFrame:
    if comparisons.empty:
        return comparisons.assign(step=0.0)
    comparisons = _without_trifles(comparisons)
    is_gap, values = comparisons["group"] == GAP, ["before", "after"]
    gaps = _coarsened(comparisons[is_gap], _gap_steps(comparisons[is_gap], steps, metrics), values)
    table = pd.concat([_by_group(comparisons[~is_gap], steps, values), gaps]).sort_index()
    table["change"] = table["change"].mask(table["step"] > 0, (table["after"] - table["before"]).round(2))
    return table.assign(patients_used=rule.value(table["patients_used"], table["patients_used"]))


def _without_trifles(comparisons: pd.DataFrame) -> pd.DataFrame:
    """Paired data can prove a change that is too small to matter, or to see. It is not called better or worse."""
    if "effect" not in comparisons:
        return comparisons
    least = np.where(comparisons["metric"] == "auroc", LEAST_CHANGE / 2, LEAST_CHANGE)
    table = comparisons.assign(effect=comparisons["effect"].mask(comparisons["change"].abs() < least))
    gap = [table[key] for key in ("method", "label", "attribute", "metric")]
    is_harmed = (table["effect"] == "worse").groupby(gap).transform("any")
    return table.assign(levelling_down=table["levelling_down"] & is_harmed)


def shared_floors(floors: pd.DataFrame, steps: pd.Series) -> pd.DataFrame:
    if floors.empty:
        return floors.assign(step=0.0)
    return _by_group(floors, steps, ["estimate"]).drop(columns="patients_used")


def shared_differences(differences: pd.DataFrame, steps: pd.Series, metrics: pd.DataFrame) -> pd.DataFrame:
    """A difference from a rounded value would give that value back."""
    if differences.empty:
        return differences.assign(step=0.0)
    step = _gap_steps(differences, steps, metrics)
    return _coarsened(differences, np.where(step > 0, np.inf, 0), ["difference"])


def _by_group(table: pd.DataFrame, steps: pd.Series, values: list[str]) -> pd.DataFrame:
    """An interval would narrow a coarse value down, and most notes hold a count or say that one is 0."""
    step = steps.reindex(pd.MultiIndex.from_frame(table[_CELL])).to_numpy()
    is_small = ~enough(table["patients_used"].to_numpy())
    table = _coarsened(table, np.where(is_small, np.inf, step), values)
    table.loc[table["step"] > FINEST, ["low", "high"]] = np.nan
    harmless = table["note"].isin([NO_THRESHOLD, NOT_PROBABILITIES, OTHER_MIX, UNMATCHED])
    harmless |= table["note"].astype(str).str.fullmatch(IS_OVER_SOME_LABELS.pattern) & ~is_small
    return table.assign(note=table["note"].where(harmless, np.where(is_small, TOO_FEW, "")))


def _gap_steps(gaps: pd.DataFrame, steps: pd.Series, metrics: pd.DataFrame) -> np.ndarray:
    """The coarsest step among the groups that a gap compares."""
    judged = metrics.loc[
        enough(metrics["patients_used"]) & (metrics["group"] != MISSING), _CELL
    ].drop_duplicates()
    judged = judged.join(steps.rename("step"), on=_CELL)
    copies = [judged, judged.assign(metric=judged["metric"] + "_matched")]
    copies += [
        judged[judged["metric"].isin(parts)].assign(metric=name) for name, parts in _MEASURED_BY.items()
    ]
    keys = ["label", "attribute", "metric"]
    coarsest = pd.concat(copies).groupby(keys)["step"].max()
    return coarsest.reindex(pd.MultiIndex.from_frame(gaps[keys])).fillna(0).to_numpy()


def _coarsened(table: pd.DataFrame, step: np.ndarray, values: list[str]) -> pd.DataFrame:
    """`values` go to the nearest step, and the bounds outwards."""
    unit = np.where((step > 0) & np.isfinite(step), step, np.nan)
    roundings: dict[str, Any] = dict.fromkeys(values, np.rint)
    roundings |= {"low": np.floor, "high": np.ceil}
    columns = {}
    for name, rounding in roundings.items():
        exact = table[name].to_numpy(float)
        columns[name] = np.where(step == 0, exact, np.round(rounding(np.round(exact / unit, 9)) * unit, 2))
    return table.assign(**columns, step=step)
