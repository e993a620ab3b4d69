"""An audit's conclusions in plain sentences."""

from collections.abc import Iterator

import pandas as pd

from fairscale_ray.auditing.gaps import FAIL, INCONCLUSIVE, PASS
from fairscale_ray.auditing.metrics import ALPHA, FEWEST_PATIENTS
from fairscale_ray.auditing.result import Audit
from fairscale_ray.report.cautions import cautions
from fairscale_ray.report.changes import changes
from fairscale_ray.report.section import Block, Callout, Points
from fairscale_ray.report.summaries import featured, judged_gaps, where
from fairscale_ray.report.wording import (
    TONES,
    count,
    fixed,
    heading,
    interval,
    listed,
    metric_name,
    plural,
)

_MEANINGS = {
    "tpr": "finds {worst:.0%} of true {label} cases in the {worst_group} group and {best:.0%} in the "
    "{best_group} group",
    "fpr": "wrongly reports {label} in {worst:.0%} of negative cases in the {worst_group} group and "
    "{best:.0%} in the {best_group} group",
    "auroc": "separates {label} from other cases less well in the {worst_group} group (AUROC {worst:.2f}) "
    "than in the {best_group} group ({best:.2f})",
}
_ANY_MEANING = (
    "scores {worst:.2f} on {label} in the {worst_group} group and {best:.2f} in the {best_group} group"
)


def findings(audit: Audit) -> list[Block]:
    whole, labels = audit.counts.iloc[0], audit.population.labels
    images = f" ({whole['images']:,} images)" if whole["patients"] >= FEWEST_PATIENTS else ""
    subject = listed(labels) if len(labels) <= 3 else plural(len(labels), "label")
    scope = (
        f"This audit compares performance on {subject} by {listed(audit.population.attributes)}, in "
        f"{count(whole['patients'])} patients{images}. A gap is the difference between the best and the "
        "worst group. Ranges are 95% intervals."
    )
    gaps = [sentence for method in featured(audit) for sentence in _gaps(audit, method)]
    return [
        *_verdicts(audit),
        scope,
        Points("Gaps between groups", gaps),
        *changes(audit),
        Points("Keep in mind", cautions(audit)),
    ]


def _verdicts(audit: Audit) -> Iterator[Callout]:
    if audit.settings.margin is None:
        yield Callout("No verdict", "No margin, the largest acceptable gap, was set, so nothing is judged.")
        return
    margin, judged = f"the margin of {audit.settings.margin:g}", judged_gaps(audit)
    metrics = listed(map(metric_name, audit.settings.verdict_metrics))
    for verdict in (FAIL, INCONCLUSIVE, PASS):
        methods = [method for method, given in audit.verdicts.items() if given == verdict]
        if not methods:
            continue
        rows = where(judged, method=methods)
        if verdict == FAIL:
            failed = where(rows, verdict=FAIL).sort_values("low", ascending=False)
            which = listed((failed["metric"].map(metric_name) + " by " + failed["attribute"]).unique(), 4)
            text = f"at least one gap is larger than {margin}, beyond what chance explains. See {which}."
        elif verdict == PASS:
            text = f"every gap in {metrics} is shown to be smaller than {margin}."
        else:
            undecided = f"these data cannot show whether the gaps in {metrics} are all within {margin}."
            text = " ".join([undecided, *_what_would_settle(rows)])
        yield Callout(heading(verdict), f"For {listed(methods, 30)}, {text}", TONES[verdict])


def _what_would_settle(rows: pd.DataFrame) -> Iterator[str]:
    needed = where(rows, verdict=INCONCLUSIVE)["more_positive_patients"]
    known = needed.dropna().sort_values()
    if (rows["verdict"] == FAIL).any():
        yield "Some gaps fail singly, but not once the number of checks is allowed for."
    if len(known):
        typical, most = (known.iloc[at] for at in ((len(known) - 1) // 2, -1))
        share = f"{(known <= typical).sum():,} of the {len(needed):,} open checks"
        yield (
            f"If the estimates held, about {_roughly(typical)} more positive patients would settle "
            f"{'it' if len(needed) == 1 else share}."
        )
        if len(known) == len(needed) and most > typical:
            yield f"About {_roughly(most)} would settle them all."
    if len(known) < len(needed):
        yield (
            f"For {plural(len(needed) - len(known), 'check')} no realistic number would do: a group has no "
            "cases, the gap is at the margin, or seeds disagree."
        )


def _roughly(number: float) -> str:
    return f"{float(f'{number:.2g}'):,.0f}"


def _gaps(audit: Audit, method: str) -> Iterator[str]:
    rows = where(judged_gaps(audit), method=method).dropna(subset="gap")
    shown = rows[rows["low"] > 0].sort_values("low", ascending=False)
    most = 5 if len(featured(audit)) == 1 else 2
    for row in shown.head(most).itertuples():
        meaning = _MEANINGS.get(row.metric, _ANY_MEANING).format(**row._asdict())
        yield (
            f"By {row.attribute}, {method} {meaning}. The {metric_name(row.metric)} gap is {fixed(row.gap)} "
            f"({interval(row.low, row.high)}){', larger than the margin' if row.verdict == FAIL else ''}."
        )
    if len(shown) > most:
        yield (
            f"In all, {len(shown)} of the {len(rows)} gaps of {method} are larger than noise. "
            f"For a fair model, up to one in {1 / ALPHA:.0f} would be."
        )
    if rows.empty:
        yield f"No gap of {method} can be measured on these patients."
    elif shown.empty:
        widest = rows.loc[rows["high"].idxmax()]
        yield (
            f"No gap of {method} stands out from noise. That does not prove it fair: its "
            f"{metric_name(widest['metric'])} gap by {widest['attribute']} for {widest['label']} is "
            f"{fixed(widest['gap'])} and could be as large as {fixed(widest['high'])}."
        )
