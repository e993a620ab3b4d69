"""The rows still in an audit, and the account of those that are not."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from fairscale_ray.auditing.case_mix import case_mix_name
from fairscale_ray.auditing.factors import Factor
from fairscale_ray.auditing.measure import Scored
from fairscale_ray.common.groups import attribute_name
from fairscale_ray.common.small_cells import Tally
from fairscale_ray.exports.joining import field_name
from fairscale_ray.exports.pooling import rows_of_split
from fairscale_ray.exports.protocol import Protocol

DATE, EXAM = field_name("role", "date"), field_name("role", "exam")
MIXED = "mixed"


def part_name(spec: str) -> str:
    """The cohort's column for one part of an attribute, such as `age:50` in `sex*age:50`."""
    return field_name("groups", spec.strip())


@dataclass
class ScoredRows:
    """Their index is their place in `table`."""

    protocol: Protocol
    """With its columns spelt out as these files need them."""
    table: pd.DataFrame
    """The first table, with a row per image."""
    cohort: pd.DataFrame
    """`patient`, the labels, the attributes and whatever else was asked for."""
    scores: pd.DataFrame
    labels: list[str]
    models: dict[str, list[str]]
    """Each model's column of `scores` for each label."""
    known: dict[str, tuple[float, float]]
    """Per column of scores, the thresholds that its bounds such as `<0.01` allow."""
    labelled: bool
    split: str = "test"
    tallies: list[Tally] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)

    @property
    def truth(self) -> np.ndarray:
        return self.cohort[self.labels].to_numpy(np.float64)

    def scores_of(self, model: str) -> np.ndarray:
        return self.scores[self.models[model]].to_numpy(np.float64)

    def scored(self, thresholds: dict[str, np.ndarray]) -> list[Scored]:
        return [Scored(model, None, self.scores_of(model), thresholds[model]) for model in self.models]

    def factors(self) -> list[Factor]:
        """Each column that is grouped by, searched or adjusted for, once, and no measurement without bands."""
        protocol = self.protocol
        columns: dict[str, pd.Series] = {}
        for spec in (*protocol.group, *protocol.search):
            for part in (spec, *spec.split("*")):
                if part_name(part) in self.cohort:
                    columns.setdefault(attribute_name(part), self.cohort[part_name(part)])
        for spec in protocol.adjust_for:
            if not pd.api.types.is_float_dtype(values := self.cohort[case_mix_name(spec)]):
                columns.setdefault(attribute_name(spec), values)
        return [Factor.of(name, groups) for name, groups in columns.items()]

    def take(self, chosen: np.ndarray) -> Self:
        return replace(
            self, cohort=self.cohort[chosen], scores=self.scores[chosen], tallies=list(self.tallies)
        )

    def count(self, what: str, chosen: pd.Series | np.ndarray, patients: pd.Series | None = None) -> None:
        """Where patients are not known, their rows must not be taken for so many people."""
        patients = self.cohort.get("patient") if patients is None else patients
        if chosen.any():
            self.tallies.append(
                Tally(what, chosen.sum(), 0 if patients is None else patients[chosen].nunique())
            )

    def leave_out(self, what: str, chosen: pd.Series) -> None:
        self.count(what, chosen)
        self.cohort, self.scores = self.cohort[~chosen], self.scores[~chosen]

    def keep_split(self, names: pd.Series, wanted: str | None, usual: str) -> None:
        kept = rows_of_split(names, wanted, usual)
        self.split = next(iter(names[kept].dropna()), usual)
        self.leave_out(f"Rows left out because their split is not {self.split}", ~kept)

    def merge_exams(self, score: str) -> None:
        """A row per exam: positive if any image is, with its images' highest or mean score."""
        unnamed = self.cohort[EXAM].isna()
        self.count("Rows with no exam id, each taken as an exam of its own", unnamed)
        own = pd.Series(self.cohort.index, self.cohort.index).where(unnamed)
        exam = self.cohort.groupby(["patient", EXAM, own], dropna=False, sort=False).ngroup()
        by_exam, is_first = self.cohort.groupby(exam, sort=False), ~exam.duplicated()
        scored = self.scores.notna().groupby(exam)
        partly = (scored.transform("any") != scored.transform("all")).any(axis=1)
        self.count("Exams judged on only those of their images that have a score", partly & is_first)
        differ = (by_exam[self.labels].transform("max") > by_exam[self.labels].transform("min")).any(axis=1)
        self.count("Exams whose images differ in a label, which count as positive", differ & is_first)
        merged = {}
        for name, column in self.cohort.drop(columns=["patient", EXAM]).items():
            if name in self.labels or name == DATE or pd.api.types.is_float_dtype(column):
                how = "max" if name in self.labels else "min" if name == DATE else "mean"
                merged[name] = by_exam[name].transform(how)
            else:
                merged[name] = (
                    by_exam[name].transform("first").mask(by_exam[name].transform("nunique") > 1, MIXED)
                )
        self.cohort = self.cohort.assign(**merged)
        self.scores = self.scores.groupby(exam, sort=False).transform(score)
        how = "highest" if score == "max" else score
        self.remarks.append(
            f"Exams are judged, each by its images' {how} score. Every count of images counts exams."
        )
        self.leave_out("Rows merged with the first image of their exam", ~is_first)
