"""The report's sections on training: failures, the selected arm, searches and learning curves."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from fairscale_ray.auditing.metrics import ALL, GAP, MACRO
from fairscale_ray.auditing.result import Audit, headline
from fairscale_ray.report.section import Block, Callout, Cell, Details, Figure, Section, Table
from fairscale_ray.report.style import panels, series, styled
from fairscale_ray.report.summaries import change_cell, pivot, where
from fairscale_ray.report.wording import fixed, interval
from fairscale_ray.study import Study
from fairscale_ray.sweep.results import Result
from fairscale_ray.sweep.selection import usable_rule

RULES = {
    "auroc": "the highest AUROC",
    "worst-group-auroc": "the highest AUROC in the worst group",
    "smallest-gap": "the smallest primary gap among those not shown to lie more than {budget:g} below "
    "the best within-group AUROC",
}
COSTS = ("auroc", "tpr", "fpr", "ece")
HEADINGS = {
    "auroc": "AUROC",
    "within-group-auroc": "within-group AUROC",
    "worst-group-auroc": "worst-group AUROC",
}


def failure_section(failures: Iterable[str]) -> Section:
    """An exception's text may hold a path, so only the trials are named."""
    blocks = [Callout("Failed", f"{title}. The cause is in ray.log.", "bad") for title in failures]
    return Section("Trials that failed and are left out", blocks)


def estimate_cell(value: float, low: float, high: float, sign: str = "") -> Cell:
    return Cell(fixed(value, 3, sign), interval(low, high, 3, sign))


def selection_section(
    study: Study,
    selection: pd.DataFrame,
    searches: Sequence[pd.DataFrame],
    audit: Audit,
) -> Section:
    blocks: list[Block] = []
    if selection["name"].nunique() > 1:
        blocks += _picks(study, selection)
        caption = (
            "Validation, mean over seeds. Noise is the 95% margin on the shortfall in within-group AUROC."
        )
        blocks.append(Table(selection.rename(columns=HEADINGS | {"name": "method"}), caption))
        # Where folds disagree, each pick's test rows elsewhere include patients who picked it.
        if len(picked := selection["name"][selection["picked"]].unique()) == 1:
            blocks += _costs(picked[0], study.primary[0], audit)
    for table in searches:
        caption = f"The search took {_reason(study, table)}. A candidate without figures was stopped early or failed."
        blocks.append(Table(table.rename(columns=HEADINGS), caption, keys=1))
    if needing := ", ".join(selection["name"][selection["needs the attribute"]].unique()):
        warning = (
            f"{needing}: each patient's group must be known to predict. Selection prefers any other method."
        )
        blocks.append(Callout("Needs the attribute", warning, "unsure"))
    return Section("Which method to choose", blocks)


def _reason(study: Study, table: pd.DataFrame) -> str:
    rule = usable_rule(table, study.select)
    if rule is None:
        return "the first place in the list, since too few patients allow no comparison"
    reason = RULES[rule].format(budget=study.select.budget)
    return reason if rule == study.select.rule else f"{reason}, since the groups are too small to compare"


def _picks(study: Study, selection: pd.DataFrame) -> list[Callout]:
    def sentence(table: pd.DataFrame) -> str:
        return f"{table['name'][table['picked']].item()} has {_reason(study, table)}."

    if "fold" not in selection:
        return [Callout("Selected", f"On validation patients, {sentence(selection)} No test row had a say.")]
    return [
        Callout(
            f"Selected in fold {fold}",
            f"On this fold's validation patients, {sentence(table)} No row that this fold tests had a say.",
        )
        for fold, table in selection.groupby("fold")
    ]


def _costs(picked: str, label: str, audit: Audit) -> list[Table]:
    costs = where(audit.shared.comparisons, method=picked, label=label, attribute=audit.population.attributes)
    wide = pivot(costs[costs["group"] != GAP], ["attribute", "group"], COSTS, change_cell)
    return [
        Table(
            wide, f"What {picked} changes against {audit.settings.reference}: {label}, test patients.", keys=2
        )
    ]


@styled()
def curves_section(results: Sequence[Result]) -> Section:
    names = list(dict.fromkeys(result.name for result in results))
    measures = {
        "train-loss": "Training objective",
        "loss": "Validation loss",
        "within-group-auroc": "Validation AUROC within groups",
    }
    figure, axes = panels(1, len(measures), legend=names)
    records = []
    for result in results:
        for entry in result.entries:
            history = pd.DataFrame(entry.finish.trial.history_file.read_json(), columns=["epoch", *measures])
            records.append((result.name, entry.title.removeprefix(result.name), len(history)))
            for ax, measure in zip(axes[0], measures, strict=True):
                style = series(names.index(result.name)) | {"linewidth": 0.8, "markersize": 2.5}
                ax.plot(np.arange(len(history)) + 1, history[measure], **style)
    for ax, title in zip(axes[0], measures.values(), strict=True):
        ax.set(title=title, xlabel="epoch")
        ax.xaxis.get_major_locator().set_params(integer=True)
    caption = (
        "One line per seed. Losses include each method's own weights, so compare them only within a method."
    )
    epochs = Table(pd.DataFrame(records, columns=["method", "model", "epochs trained"]), keys=1)
    return Section("Training", [Figure(figure, caption), Details("Epochs trained", [epochs])])


def outcome_table(audit: Audit) -> pd.DataFrame:
    """A line per method: its AUROC over all labels, its primary gap, and whether that gap changed."""
    auroc, gap = (
        each.set_index("method") for each in map(headline, (overall_auroc(audit), primary_gaps(audit)))
    )
    changes = audit.comparisons
    findings = changes[changes["primary"].astype(bool) & (changes["group"] == "gap")].set_index("method")[
        "finding"
    ]
    table = pd.DataFrame({"method": audit.methods})
    for title, rows, value in (("AUROC", auroc, "estimate"), ("gap", gap, "gap")):
        table[title] = [
            estimate_cell(*row) for row in rows.reindex(audit.methods)[[value, "low", "high"]].to_numpy(float)
        ]
    table[f"against {audit.settings.reference}"] = table["method"].map(findings).fillna("")
    return table.assign(verdict=table["method"].map(audit.verdicts)) if audit.verdicts else table


def overall_auroc(audit: Audit) -> pd.DataFrame:
    labels = audit.population.labels
    return where(
        audit.shared.metrics, label=MACRO if len(labels) > 1 else labels[0], attribute=ALL, metric="auroc"
    )


def primary_gaps(audit: Audit) -> pd.DataFrame:
    return where(audit.shared.gaps, **audit.settings.primary.model_dump())
