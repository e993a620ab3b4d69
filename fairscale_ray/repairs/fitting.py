"""Three repairs of a purchased model, from its scores alone. Each keeps the overall TPR where it was."""

import re
from collections.abc import Sequence
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from fairscale_ray.auditing.measure import are_probabilities
from fairscale_ray.auditing.metrics import MISSING
from fairscale_ray.auditing.thresholds import ThresholdRule, fit_threshold
from fairscale_ray.common.errors import InputError
from fairscale_ray.common.groups import attribute_name, group_codes, source_columns
from fairscale_ray.common.rows import EVERYONE, Rows
from fairscale_ray.common.side_by_side import side_by_side
from fairscale_ray.common.tables import loose
from fairscale_ray.exports.rows import ScoredRows
from fairscale_ray.repairs.equalising import Equaliser
from fairscale_ray.repairs.group_thresholds import fit_thresholds
from fairscale_ray.repairs.recalibration import calibrated, fit_calibration
from fairscale_ray.repairs.rule import FindingRule, Rule, as_probabilities

AS_IS, EQUALISE, GROUP_THRESHOLD, RECALIBRATE = "as is", "equalise", "group-threshold", "recalibrate"
METHODS = (EQUALISE, GROUP_THRESHOLD, RECALIBRATE)
_MOST_CELLS = 2000
_BUDGET = 0.02  # of one attribute's within-group AUROC, which only shifts by another can cost
_BAND = r"<-?[\d.]+|-?[\d.]+(\+|-\d+| to <-?[\d.]+)"


class Fitter:
    def __init__(self, rows: ScoredRows, thresholds: np.ndarray, by: Sequence[str], aim: str) -> None:
        """`thresholds` are those in use, per label. `aim` is `tpr`, `fpr` or `both`."""
        (model,) = rows.models
        self.source, self.thresholds, self.by, self.aim = rows, thresholds, tuple(by), aim
        self.scores = rows.scores_of(model)
        truth = np.where(np.isnan(self.scores), np.nan, rows.truth)
        coded = {name: group_codes(rows.cohort[name]) for name in by}
        if np.prod([len(names) + 1 for names, _ in coded.values()]) > _MOST_CELLS:
            raise InputError(
                f"These attributes have over {_MOST_CELLS:,} combinations. Name fewer with --by."
            )
        self.rows = Rows(
            slots=np.arange(len(truth)),
            keys=np.arange(len(truth)),
            labels=truth,
            label_names=tuple(rows.labels),
            groups={
                name: np.where(codes < len(names), codes.astype(int), -1)
                for name, (names, codes) in coded.items()
            },
            group_names={name: tuple(names) for name, (names, _) in coded.items()},
            patients=pd.factorize(rows.cohort["patient"], sort=True)[0],
        )
        found = ((truth == 1) & (self.scores >= thresholds)).sum(0) / np.maximum((truth == 1).sum(0), 1)
        self.same_tpr = [ThresholdRule(rule="tpr", value=rate) for rate in found]
        self.findings: list[dict[str, Any]] = []
        """How far `equalise` went for each label and attribute, and why."""

    def rules(self, audited: ScoredRows) -> dict[str, Rule]:
        """The first changes nothing. Each also knows the groups that occur only among the `audited` rows."""
        equalised, findings = zip(*side_by_side(self._equalised, range(len(self.thresholds))), strict=True)
        self.findings = [each for own in findings for each in own]
        fitted = {
            AS_IS: [self._unchanged(at) for at in range(len(self.thresholds))],
            EQUALISE: list(equalised),
            GROUP_THRESHOLD: self._by_group(),
            RECALIBRATE: self._recalibrated(),
        }
        known: dict[str, list[str]] = {}
        for factor in (*self.source.factors(), *audited.factors()):
            if not all(re.fullmatch(_BAND, name) for name in factor.values[:-1]):
                known[factor.name] = list(dict.fromkeys([*known.get(factor.name, []), *factor.values[:-1]]))
        return {method: self._rule(method, findings, known) for method, findings in fitted.items()}

    @cached_property
    def _scales(self) -> list[tuple[float, float] | None]:
        return [
            None if are_probabilities(each) else (float(np.nanmean(each)), float(np.nanstd(each)))
            for each in self.scores.T
        ]

    def _unchanged(self, at: int) -> FindingRule:
        return FindingRule(thresholds={EVERYONE: self.thresholds[at]}, scale=self._scales[at])

    def _equalised(self, at: int) -> tuple[FindingRule, list[dict[str, Any]]]:
        """On normal scores of the ranks, so that it does not matter what scale the vendor chose."""
        rows, truth = self.rows, self.rows.labels[:, at]
        levels, level, ties = np.unique(self.scores[:, at], return_inverse=True, return_counts=True)
        probits = ndtri((ties.cumsum() - ties / 2) / ties.sum())
        members = [rows.membership(name) for name in self.by]
        groups = [rows.groups[name] for name in self.by]
        equaliser = Equaliser(
            groups, members, rows.patient_codes(), self.same_tpr[at], self.aim, _BUDGET, trades=True
        )
        repairs = dict(zip(self.by, equaliser.fit(truth, probits[level]), strict=True))
        findings = [
            {"label": rows.label_names[at], "attribute": name, **repair._asdict()}
            for name, repair in repairs.items()
        ]
        shifts = {
            name: np.append(repair.shifts, 0) for name, repair in repairs.items() if repair.shifts.any()
        }
        if not shifts:
            return self._unchanged(at), findings
        shifted = probits[level] + sum(own[rows.groups[name]] for name, own in shifts.items())
        cut, scored = fit_threshold(truth, shifted, self.same_tpr[at]), ~np.isnan(levels)
        levels, probits = levels[scored], probits[scored]

        def threshold(shift: float) -> float:
            return levels[min(int(np.searchsorted(probits + shift, cut)), len(levels) - 1)]

        thresholds = {EVERYONE: threshold(0)}
        each_group = (
            zip((*rows.group_names[name], MISSING), own, strict=True) for name, own in shifts.items()
        )
        for cell in product(*each_group):
            names, moves = zip(*cell, strict=True)
            thresholds[" × ".join(names)] = threshold(sum(moves))
        return FindingRule(by=tuple(shifts), thresholds=thresholds, scale=self._scales[at]), findings

    def _by_group(self) -> list[FindingRule]:
        in_use = [ThresholdRule(rule="fixed", value=value) for value in self.thresholds]
        fitted = fit_thresholds(self.rows, self.scores, in_use, self.by)
        by_label = (
            {name: each[at] for name, each in fitted.items() if each[at] is not None}
            for at in range(len(in_use))
        )
        return [
            FindingRule.parse({"by": self.by * (len(own) > 1), "thresholds": own, "scale": scale})
            for own, scale in zip(by_label, self._scales, strict=True)
        ]

    def _recalibrated(self) -> list[FindingRule]:
        scores = np.column_stack(list(map(as_probabilities, self.scores.T, self._scales)))
        lines = fit_calibration(self.rows, scores, self.by)
        risks = calibrated(scores, self.rows.cell_names(self.by), lines)
        return [
            FindingRule(
                by=self.by,
                thresholds={EVERYONE: fit_threshold(truth, risks[:, at], self.same_tpr[at])},
                calibration={name: each[at] for name, each in lines.items()},
                scale=self._scales[at],
            )
            for at, truth in enumerate(self.rows.labels.T)
        ]

    def _rule(self, method: str, findings: list[FindingRule], known: dict[str, list[str]]) -> Rule:
        rows, protocol = self.source, self.source.protocol
        specs = [spec for spec in protocol.group if any(attribute_name(spec) in each.by for each in findings)]
        columns = [name for spec in specs for name in source_columns(spec)]
        (scores,) = rows.models.values()
        reading: dict[str, Any] = {"score": scores, "group": specs, "patient": protocol.patient}
        if protocol.finding:
            reading |= {"score": protocol.score, "finding": protocol.finding, "findings": rows.labels}
        if protocol.exam:
            reading |= {"exam": protocol.exam, "exam_score": protocol.exam_score}
        if protocol.birth_date and "age" in map(loose, columns):
            reading |= protocol.model_dump(include={"birth_date", "date", "date_order"})
        read = set(map(loose, [*columns, *reading["score"], protocol.finding]))
        reading["recode"] = {name: words for name, words in protocol.recode.items() if loose(name) in read}
        return Rule(
            method=method,
            reading={key: value for key, value in reading.items() if value},
            groups={name: groups for name, groups in known.items() if name in columns},
            findings=dict(zip(rows.labels, findings, strict=True)),
        )
