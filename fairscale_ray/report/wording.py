"""Numbers and lists as a reader should see them."""

import math
from collections.abc import Iterable

from fairscale_ray.auditing.metrics import FEWEST_PATIENTS, MACRO, METRICS
from fairscale_ray.report.section import Tone

TONES: dict[str, Tone] = {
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


def digits_for(metric: str) -> int:
    """AUROC and calibration move in small steps."""
    return 2 if METRICS[metric].needs == "threshold" else 3


def count(number: int, patients: int | None = None) -> str:
    """Hidden when it describes few enough patients to identify one."""
    if (number if patients is None else patients) >= FEWEST_PATIENTS:
        return f"{number:,}"
    return f"<{FEWEST_PATIENTS}" if patients is None else "hidden"


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(items: Iterable[str], most: int = 12) -> str:
    names = list(items)
    if len(names) > most:
        names = [*names[:most], f"{len(names) - most:,} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def metric_name(metric: str) -> str:
    return METRICS[metric].title


def heading(text: str) -> str:
    return text[:1].upper() + text[1:]


def label_name(label: str) -> str:
    return "the average over labels" if label == MACRO else label
