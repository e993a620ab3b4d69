"""Audit any model's scores."""

import os
from dataclasses import replace
from typing import Any

import pandas as pd

from fairscale_ray.auditing.causes import gap_causes
from fairscale_ray.auditing.engine import Audit
from fairscale_ray.auditing.monitoring import monitor
from fairscale_ray.auditing.result import Quoted
from fairscale_ray.auditing.subgroups import search_subgroups
from fairscale_ray.auditing.verdicts import INCONCLUSIVE, PASS
from fairscale_ray.common.errors import InputError
from fairscale_ray.common.lottery import place
from fairscale_ray.common.storage import Location
from fairscale_ray.common.tables import Source
from fairscale_ray.exports.judging import judge
from fairscale_ray.exports.operating import thresholds_for
from fairscale_ray.exports.protocol import Protocol, load_protocol
from fairscale_ray.exports.reading import read_rows
from fairscale_ray.exports.rows import DATE, ScoredRows
from fairscale_ray.results.ownership import FINDINGS, Output


def audit(table: Source, *, protocol: str | os.PathLike[str] | None = None, **options: Any) -> Audit:
    """Metrics by group, gaps and their causes, verdicts, comparisons with the first model, and monitoring.

    The keywords are the options of `fairscale-ray audit`, such as `label`, `score`, `group`, `patient`, `threshold`
    and `margin`, and `recode`. Any table may be a DataFrame. With `out`, the tables and the report are written there.
    """
    settled, quoted = load_protocol(protocol, options)
    return audit_under(table, settled, quoted)


def audit_under(table: Source, protocol: Protocol, quoted: Quoted | None) -> Audit:
    folder = None if protocol.out is None else Output.folder(protocol.out, "audit")
    if folder:
        folder.reserve(*FINDINGS)
    rows = read_rows(table, protocol)
    if protocol.non_inferiority and len(rows.models) < 2:
        raise InputError(
            "--non-inferiority compares models. Give --score once for each, the present one first."
        )
    result = replace(judge(rows, rows.scored(thresholds_for(rows))), protocol=quoted)
    if not isinstance(table, pd.DataFrame):
        result = replace(result, source=Location.of(table).name)
    if rows.labelled:
        result = _explained(result, rows)
    if protocol.every:
        result = _monitored(result, rows, protocol.every)
    if len(rows.labels) > 1 and len(rows.models) == 1 and not protocol.finding:
        columns = dict(zip(rows.labels, *rows.models.values(), strict=True))
        for frame in (result.metrics, result.gaps):
            frame["method"] = frame["label"].map(columns).fillna(frame["method"])
    if folder:
        _write(result, folder)
    return result


def _explained(result: Audit, rows: ScoredRows) -> Audit:
    population, seed, factors = result.population, result.settings.seed, rows.factors()
    finding = place(rows.cohort["patient"], "subgroups", seed) < 0.5
    is_searched = result.has_threshold and (len(factors) > 1 or factors[0].name not in population.attributes)
    return replace(
        result,
        causes=gap_causes(population, result.models[-1], result.gaps, seed),
        subgroups=search_subgroups(population, result.models, factors, finding, result.criteria.watched),
        searched=[each.name for each in factors] * is_searched,
    )


def _monitored(result: Audit, rows: ScoredRows, every: str) -> Audit:
    dates = rows.cohort[DATE]
    rows.count("Rows with no date, which are audited but not monitored", dates.isna())
    watched = monitor(result.population, result.models, rows.factors(), dates, every, rows.labelled)
    result = replace(result, monitoring=watched, tallies=rows.tallies)
    lapsed = {method: INCONCLUSIVE for method in result.declined if result.verdicts.get(method) == PASS}
    return replace(result, verdicts=result.verdicts | lapsed)


def _write(result: Audit, out: Output) -> None:
    from fairscale_ray.report.audit import audit_sections
    from fairscale_ray.report.files import write_files

    title = result.protocol and result.protocol.title
    write_files([result], title or "Fairness audit", audit_sections([result]), out)
