"""Repair a model from its scores alone, or apply a repair to new scores."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fairscale_ray.auditing.result import Quoted
from fairscale_ray.auditing.thresholds import ThresholdRule
from fairscale_ray.common.errors import InputError, suggest
from fairscale_ray.common.groups import attribute_name
from fairscale_ray.common.lottery import place
from fairscale_ray.common.small_cells import FEWEST_PATIENTS, enough
from fairscale_ray.common.tables import Source, write_csv
from fairscale_ray.exports.judging import judge
from fairscale_ray.exports.operating import (
    fitted_thresholds,
    given_thresholds,
    threshold_rule,
    validation_rows,
)
from fairscale_ray.exports.protocol import Protocol, load_protocol
from fairscale_ray.exports.reading import read_rows
from fairscale_ray.exports.rows import ScoredRows
from fairscale_ray.exports.terms import named, terms
from fairscale_ray.repairs.fitting import EQUALISE, METHODS, Fitter
from fairscale_ray.repairs.result import Repairs
from fairscale_ray.repairs.rule import RULE, Rule
from fairscale_ray.repairs.sweep import threshold_sweep
from fairscale_ray.results.ownership import FINDINGS, Output

REPAIRED, SWEEP = "repaired.csv", "sweep.csv"
FIT_SHARE = 0.5
_READING_NEW_ROWS = {"demographics", "on", "patient", "date_order", "encoding"}


def repair(
    table: Source,
    *,
    protocol: str | os.PathLike[str] | None = None,
    method: str = EQUALISE,
    by: str | Sequence[str] = (),
    fit_share: float = FIT_SHARE,
    **options: Any,
) -> Repairs:
    """Fit thresholds by group and a recalibration on some patients, and measure them on the others.

    The other keywords are those of `audit`. The result's `rule.apply(table)` gives the calls for new scores.
    """
    return repair_under(
        table, *load_protocol(protocol, options), method, [by] if isinstance(by, str) else by, fit_share
    )


def repair_under(
    table: Source, protocol: Protocol, quoted: Quoted | None, method: str, by: Sequence[str], fit_share: float
) -> Repairs:
    if method not in METHODS:
        raise InputError(f"--method cannot be {method!r}. {suggest(method, METHODS)}")
    if not 0 < fit_share < 1:
        raise InputError(f"--fit-share must be between 0 and 1, not {fit_share:g}.")
    folder = None if protocol.out is None else Output.folder(protocol.out, "repair")
    if folder:
        folder.reserve(*FINDINGS, RULE, SWEEP)
    rows = read_rows(table, protocol.changed(every=None, search=(), adjust_for=()))
    _refuse_unrepairable(rows)
    attributes = rows.protocol.attributes
    by = [
        named(name if name in attributes else attribute_name(name), attributes, "--by names no --group")
        for name in by
    ]
    fitting, held_out = _parted(rows, fit_share)
    rule = threshold_rule(protocol)
    (thresholds,) = (
        given_thresholds(rows) if protocol.threshold else fitted_thresholds(fitting, rule or ThresholdRule())
    ).values()
    if not protocol.threshold:
        held_out.remarks.append(
            f"No threshold was given, so “as is” is one fitted there too (rule: {rule or ThresholdRule()})."
        )
    settings, _ = terms(rows.protocol, rows.labels, has_threshold=True)
    aim = (
        settings.primary.metric
        if protocol.primary_metric and settings.primary.metric in ("tpr", "fpr")
        else "both"
    )
    fitter = Fitter(fitting, thresholds, list(dict.fromkeys(by)) or attributes, aim)
    rules = fitter.rules(held_out)
    audit = replace(
        judge(held_out, [each.scored(held_out) for each in rules.values()], matched=False), protocol=quoted
    )
    sweep = threshold_sweep(audit.population, audit.models[0].scores, (fitting.truth, fitter.scores))
    result = Repairs(method, rules, audit, sweep, pd.DataFrame(fitter.findings).drop(columns="shifts"))
    if folder:
        _write(result, folder)
    return result


def apply_rule(table: Source, file: str | os.PathLike[str], protocol: Protocol) -> tuple[pd.DataFrame, Rule]:
    """Write the table's rows, with their calls, to `protocol.out`."""
    rule, folder = Rule.load(file), Output.folder(protocol.out, "repair")
    folder.reserve(REPAIRED)
    options = {name: getattr(protocol, name) for name in protocol.model_fields_set & _READING_NEW_ROWS}
    calls = rule.apply(table, **options)
    write_csv(calls, folder / REPAIRED)
    return calls, rule


def _refuse_unrepairable(rows: ScoredRows) -> None:
    if not rows.labelled:
        raise InputError("Fitting a repair needs --label. To apply one to new scores, give --rule.")
    if not rows.protocol.group:
        raise InputError("A repair needs at least one --group.")
    if len(rows.models) > 1:
        raise InputError("A repair is for one model. Give only its scores.")
    for name in rows.scores.columns[rows.scores.nunique() <= 2]:
        raise InputError(
            f"{name!r} holds only yes and no, which no threshold can change. Ask for the model's scores."
        )


def _parted(rows: ScoredRows, fit_share: float) -> tuple[ScoredRows, ScoredRows]:
    """The patients to fit on, and those to measure on."""
    if rows.protocol.validation is not None:
        return validation_rows(rows, rows.protocol, "repairs were fitted on"), rows
    fits = place(rows.cohort["patient"], "repair", rows.protocol.seed) < fit_share
    rows.count("Rows of the patients whom the repairs were fitted on, and who are in no result here", fits)
    parts = rows.take(fits), rows.take(~fits)
    if not enough(np.array([each.cohort["patient"].nunique() for each in parts])).all():
        raise InputError(
            f"A repair needs at least {FEWEST_PATIENTS} patients to fit on, and as many to measure on."
        )
    return parts


def _write(result: Repairs, out: Output) -> None:
    from fairscale_ray.report.files import write_files
    from fairscale_ray.report.repair import repair_sections

    title = result.audit.protocol and result.audit.protocol.title
    title = f"{title}: repair" if title else "Repair from scores"
    write_files([result.audit], title, repair_sections(result), out)
    write_csv(result.sweep, out / SWEEP)
    (out / RULE).write_text(result.rule.model_dump_json(indent=1))
