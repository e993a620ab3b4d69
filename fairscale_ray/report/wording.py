"""Numbers and lists as a reader should see them."""

import math
from collections.abc import Iterable
from typing import Any

from fairscale_ray.auditing.disclosure import FINEST
from fairscale_ray.auditing.metrics import ALL, BALANCED, MACRO, METRICS, MISSING, NO_RESULT
from fairscale_ray.report.section import Tone

SINGLY = "fails singly"  # but not once the number of checks is allowed for
TONES: dict[str, Tone] = {
    SINGLY: "unsure",
    "pass": "good",
    "fail": "bad",
    "inconclusive": "unsure",
    "fell": "good",
    "rose": "bad",
}
TONES |= {"better": "good", "worse": "bad"}


def fixed(value: float, digits: int = 2, sign: str = "") -> str:
    return "–" if math.isnan(value) else f"{value:{sign}z.{digits}f}".replace("-", "−")


def interval(low: float, high: float, digits: int = 2, sign: str = "") -> str:
    return "" if math.isnan(low) else f"{fixed(low, digits, sign)} to {fixed(high, digits, sign)}"


def digits_for(metric: str, step: float) -> int:
    """AUROC and calibration move in small steps, unless they were rounded for sharing."""
    return 2 if step or METRICS[metric].needs == "threshold" else 3


def about(step: float) -> str:
    """The mark of a value that was rounded more coarsely than its digits suggest."""
    return "≈" if FINEST < step < math.inf else ""


def nearest(step: float) -> str:
    return f"to the nearest {step:g}"


def from_to(change: Any) -> str:
    """For a row of the comparisons table."""
    if math.isnan(change.before):
        return "by a withheld amount"
    digits = digits_for(change.metric, change.step)
    before, after = (about(change.step) + fixed(value, digits) for value in (change.before, change.after))
    return f"from {before} to {after}"


def gap_range(gap: Any, margin: float | None) -> str:
    """With as many digits as it takes to see on which side of the margin, or of a floor, each end lies."""
    digits = 2
    while (
        margin
        and not gap.step
        and digits < 5
        and any(_hides(end, margin, digits) for end in (gap.low, gap.high))
    ):
        digits += 1
    return interval(gap.low, gap.high, digits)


def _hides(end: float, margin: float, digits: int) -> bool:
    return (round(end, digits) - margin) * (end - margin) <= 0


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(items: Iterable[str], most: int = 12) -> str:
    names = list(items)
    if len(names) > most:
        names = [*names[:most], f"{len(names) - most:,} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def metric_name(metric: str) -> str:
    return METRICS[metric].title


def plain_name(metric: str) -> str:
    """The clinician's word, for a value that `plain_share` has turned."""
    return {"tpr": "sensitivity", "fpr": "specificity"}.get(metric) or metric_name(metric)


def spoken_name(metric: str) -> str:
    """The clinician's word, for a value as it is."""
    return {"tpr": "sensitivity", "fpr": "false-alarm rate"}.get(metric) or metric_name(metric)


def plain_share(metric: str, value: Any) -> Any:
    return 1 - value if metric == "fpr" else value


def is_rate(metric: str) -> bool:
    return METRICS[metric].needs == "threshold" or metric in (*NO_RESULT, BALANCED)


def percent(value: float, step: float = 0) -> str:
    return "–" if math.isnan(value) else f"{about(step)}{value:.0%}"


def plain_value(metric: str, value: float, step: float = 0) -> str:
    return percent(plain_share(metric, value), step) if is_rate(metric) else about(step) + fixed(value)


def called(method: str) -> str:
    """One model with several score columns has no name of its own, and nor has one before its repair."""
    return {"model": "the model", "as is": "the model as it is"}.get(method, method)


def heading(text: str) -> str:
    return text[:1].upper() + text[1:]


def who(attribute: str, group: str) -> str:
    if attribute == ALL:
        return "all patients"
    return (
        f"patients with no recorded {attribute}" if group == MISSING else f"the {group} group by {attribute}"
    )


def needed(patients: float, low: float, high: float, figures: int = 3) -> str:
    """A number of patients, with its range."""
    middle, least, most = (f"{float(f'{each:.{figures}g}'):,.0f}" for each in (patients, low, high))
    return f"{middle} patients ({least} {'or more' if math.isinf(high) else f'to {most}'})"


def label_name(label: str) -> str:
    return "the average over labels" if label == MACRO else label
