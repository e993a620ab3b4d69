"""`load`: a finished study's results, from its output folder alone."""

import os
from dataclasses import dataclass, field
from typing import Self

import pandas as pd

from fairscale_ray.analysis.findings import Findings
from fairscale_ray.auditing.result import Audit
from fairscale_ray.common.storage import Location
from fairscale_ray.results.record_file import load_findings


@dataclass(frozen=True)
class RunResult:
    report: str
    """Where report.html is."""
    audits: list[Audit] = field(repr=False)
    """Of the test split, then of each external cohort."""
    tables: dict[str, pd.DataFrame] = field(repr=False)
    """`selection`, and those of `searches`, `tradeoff`, `repairs`, `probes` and `attribute_networks` that apply."""
    failures: dict[str, str]
    """Why each failed trial failed. The other results are complete."""
    findings: Findings = field(repr=False)
    """All that the report is drawn from."""

    @classmethod
    def of(cls, findings: Findings, out: Location) -> Self:
        tables = {name: table for name, table in findings.tables.items() if not table.empty}
        return cls(str(out / "report.html"), findings.audits, tables, findings.record.failures, findings)

    @property
    def metrics(self) -> pd.DataFrame:
        return pd.concat([audit.metrics for audit in self.audits], ignore_index=True)

    @property
    def gaps(self) -> pd.DataFrame:
        return pd.concat([audit.gaps for audit in self.audits], ignore_index=True)

    @property
    def comparisons(self) -> pd.DataFrame:
        return pd.concat([audit.comparisons for audit in self.audits], ignore_index=True)


def load(out: str | os.PathLike[str]) -> RunResult:
    """What `run` last returned for this folder. Needs no images, torch or Ray, and writes nothing."""
    folder = Location.of(out)
    return RunResult.of(load_findings(folder), folder)
