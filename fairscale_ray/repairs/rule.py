"""A repair as a small file of thresholds, which turns new scores into calls."""

import os
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import ValidationError
from scipy.special import expit

from fairscale_ray.auditing.measure import Scored, are_probabilities
from fairscale_ray.auditing.metrics import MISSING
from fairscale_ray.common.errors import InputError
from fairscale_ray.common.groups import cross
from fairscale_ray.common.known_groups import known_groups, respell
from fairscale_ray.common.rows import EVERYONE
from fairscale_ray.common.settings import Settings, describe
from fairscale_ray.common.storage import Location
from fairscale_ray.common.tables import Source
from fairscale_ray.exports.protocol import Protocol
from fairscale_ray.exports.reading import read_rows
from fairscale_ray.exports.rows import ScoredRows
from fairscale_ray.repairs.recalibration import Line, calibrated

RULE = "rule.json"


class FindingRule(Settings):
    by: tuple[str, ...] = ()
    """The attributes that it needs in use."""
    thresholds: dict[str, float]
    """Per combination of their groups. One that is not listed gets the threshold under the empty name."""
    calibration: dict[str, Line] = {}
    """Likewise, a slope and an intercept on the score's logit. The thresholds then apply to that risk."""
    scale: tuple[float, float] | None = None
    """The mean and the standard deviation that turn a score which is no probability into a logit."""

    def decide(self, scores: np.ndarray, cells: pd.Categorical) -> tuple[np.ndarray, np.ndarray]:
        """Each row's score as it is used, and its threshold."""
        if self.calibration:
            lines = {name: [line] for name, line in self.calibration.items()}
            scores = calibrated(as_probabilities(scores, self.scale)[:, None], cells, lines)[:, 0]
        by_cell = [self.thresholds.get(name, self.thresholds[EVERYONE]) for name in cells.categories]
        return scores, np.array(by_cell)[cells.codes]


class Rule(Settings):
    format_version: Literal[1] = 1
    method: str
    reading: dict[str, Any]
    """The options by which the scores and the groups are read."""
    groups: dict[str, list[str]] = {}
    """Those that it knows, per column that has no bands."""
    findings: dict[str, FindingRule]

    @classmethod
    def load(cls, file: str | os.PathLike[str]) -> Self:
        if not (location := Location.of(file)).info().is_file:
            raise InputError(f"There is no rule at {location}. `fairscale-ray repair` writes one as {RULE}.")
        try:
            return cls.model_validate_json(location.read_bytes())
        except ValidationError as error:
            raise InputError(
                f"{location.name} is not a rule that this version wrote. {describe(error)}"
            ) from None

    @property
    def needs(self) -> list[str]:
        """The attributes that must be known in use."""
        return list(dict.fromkeys(name for each in self.findings.values() for name in each.by))

    def scored(self, rows: ScoredRows) -> Scored:
        (model,) = rows.models
        names = {name for each in self.findings.values() for name in (*each.thresholds, *each.calibration)}
        cells = {by: _cells(rows.cohort, by, names) for by in {each.by for each in self.findings.values()}}
        pairs = zip(self.findings.values(), rows.scores_of(model).T, strict=True)
        scores, thresholds = zip(
            *(each.decide(column, cells[each.by]) for each, column in pairs), strict=True
        )
        return Scored(self.method, None, np.column_stack(scores), np.column_stack(thresholds))

    def apply(self, table: Source, **options: Any) -> pd.DataFrame:
        """The table's rows with `threshold_`, `call_` and perhaps `risk_` for each finding. No score gives no call.

        `options` say how to read it, as for `audit`: `demographics`, `on`, `patient`, `date_order` or `encoding`.
        The result's `attrs["notes"]` account for rows with no match or no group.
        """
        reading = self.reading | options
        if not (reading.get("demographics") is not None or reading.get("exam")):
            reading.pop("patient", None)  # it serves only to join
        rows = read_rows(table, Protocol.parse(reading), usual_split=None)
        for factor in rows.factors():
            if factor.name in self.groups:
                stated = pd.Series(factor.values[:-1], dtype="str")
                known_groups(stated, self.groups[factor.name], factor.name, "rule")
        scored = self.scored(rows)
        columns: dict[str, Any] = {}
        for at, (name, each) in enumerate(self.findings.items()):
            self._refuse_other_scale(name, rows.scores.iloc[:, at].to_numpy())
            score, threshold = scored.column(at)
            columns |= {f"risk_{name}": score} if each.calibration else {}
            call = pd.array(np.where(np.isnan(score), np.nan, score >= threshold), "Int8")
            columns |= {f"threshold_{name}": threshold, f"call_{name}": call}
        if clash := [name for name in columns if name in rows.table]:
            raise InputError(
                f"The table already has a column {clash[0]!r}. Rename it, or give the original scores."
            )
        added = pd.DataFrame(columns, rows.cohort.index)
        if rows.protocol.exam:  # the exam's score stands for its images'
            calls = rows.table.loc[added.index].assign(**rows.scores).join(added).reset_index(drop=True)
        else:
            calls = rows.table.join(added)
        for name in self.needs:
            rows.count(
                f"Rows with no {name}, which get no group's own threshold for it", rows.cohort[name].isna()
            )
        calls.attrs["notes"] = [*map(str, rows.tallies), *rows.remarks]
        return calls

    def _refuse_other_scale(self, name: str, scores: np.ndarray) -> None:
        scale, known = self.findings[name].scale, scores[~np.isnan(scores)]
        shrunk = (
            scale is not None
            and abs(scale[0]) > 3
            and len(np.unique(known)) > 10
            and are_probabilities(known)
        )
        if shrunk or (scale is None and not are_probabilities(known)):
            raise InputError(
                f"The scores for {name} run from {known.min():g} to {known.max():g}, which is not the scale that "
                "this rule was fitted on. Export them as they were then."
            )


def as_probabilities(scores: np.ndarray, scale: tuple[float, float] | None) -> np.ndarray:
    return scores if scale is None else expit((scores - scale[0]) / scale[1])


def _cells(cohort: pd.DataFrame, attributes: tuple[str, ...], names: set[str]) -> pd.Categorical:
    columns = [cohort[name].fillna(MISSING) for name in attributes]
    return pd.Categorical(
        respell(cross(columns), sorted(names)) if columns else pd.Series(EVERYONE, cohort.index)
    )
