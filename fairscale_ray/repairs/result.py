"""What `repair` found."""

from dataclasses import dataclass

import pandas as pd

from fairscale_ray.auditing.metrics import GAP, MACRO
from fairscale_ray.auditing.result import Audit
from fairscale_ray.repairs.rule import Rule


@dataclass(frozen=True, repr=False, eq=False)
class Repairs:
    method: str
    """The one that was asked for, before any result was seen."""
    rules: dict[str, Rule]
    audit: Audit
    """Of every rule on the held-out patients, against the model as it is."""
    sweep: pd.DataFrame
    equalised: pd.DataFrame
    """How much of its shift `equalise` applied for each label and attribute, and why not all."""

    @property
    def rule(self) -> Rule:
        return self.rules[self.method]

    @property
    def changes(self) -> pd.DataFrame:
        """What each rule does to each group's TPR and FPR, and to their gaps."""
        table = self.audit.comparisons
        return table[table["metric"].isin(["tpr", "fpr"]) & (table["label"] != MACRO)].reset_index(drop=True)

    @property
    def gaps(self) -> pd.DataFrame:
        return self.changes[self.changes["group"] == GAP].reset_index(drop=True)

    @property
    def verdict(self) -> str | None:
        return self.audit.verdict_of(self.method)

    def __repr__(self) -> str:
        return f"Repairs(method={self.method!r}, needs={self.rule.needs}, verdict={self.verdict!r})"
