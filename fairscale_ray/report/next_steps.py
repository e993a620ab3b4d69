"""What a reader should do about a model, most pressing first."""

from collections.abc import Iterator
from typing import Any

from fairscale_ray.auditing.causes import RANKING, THRESHOLD
from fairscale_ray.auditing.comparisons import FELL
from fairscale_ray.auditing.monitoring import PERFORMANCE
from fairscale_ray.auditing.result import Audit
from fairscale_ray.auditing.verdicts import FAIL, INCONCLUSIVE, PASS
from fairscale_ray.report.problems import FAILED_GAP, MISSED_FLOOR, beyond_noise, checks, problems
from fairscale_ray.report.summaries import where
from fairscale_ray.report.wording import called, listed

_MOST = 4


def next_steps(audit: Audit, method: str) -> list[str]:
    return list(_steps(audit, method))[:_MOST]


def _steps(audit: Audit, method: str) -> Iterator[str]:
    if not audit.labelled:
        yield "Audit again once labels arrive."
        return
    found, verdict = problems(audit, method), audit.verdict_of(method)
    if at_chance := audit.at_chance[method]:
        which = listed(at_chance, 3)
        yield f"Do not rely on {called(method)} for {which}. Check the scores, the labels and the number of cases."
    if method in audit.declined:
        since = where(audit.alarms, kind=PERFORMANCE, method=method)["since"].min()
        yield f"Find out what changed around {since}: the scanners, the software or the patients."
    for gap in where(found, rank=FAILED_GAP).head(1).itertuples():
        yield _about_gap(audit, method, gap)
    if len(missed := where(found, rank=MISSED_FLOOR)):
        yield f"For {listed(missed['label'].unique(), 3)}, meeting the floor takes another threshold or a better model."
    if len(where(checks(audit, method), kind="loss", verdict=FAIL)):
        yield f"Keep {audit.settings.reference} until the losses listed under “Versions” are explained."
    if len(audit.subgroups) and len(where(audit.subgroups, method=method, confirmed=True)):
        yield "Have a clinician review cases from the badly served subgroup."
    if verdict is None:
        yield "Agree on a margin, the largest gap that is acceptable, and give it to get a verdict."
        if beyond_noise(found).empty:
            yield "Do not take the absence of a clear gap for fairness: only a pass shows that gaps are small."
    elif verdict == INCONCLUSIVE and method not in audit.declined:
        yield "Add patients to settle what is inconclusive, above all from the smallest groups."
    if audit.has_seeds and len(where(audit.shared.comparisons, method=method, primary=True, finding=FELL)):
        yield f"Weigh each group's gains against its losses, and confirm {method} on patients from another site."
    elif verdict == PASS:
        yield "Audit again whenever the model, the scanners or the patients change."
        if not (audit.monitoring or audit.has_seeds):
            yield "Once it is in use, watch it month by month, with the options “date” and “every”."


def _about_gap(audit: Audit, method: str, gap: Any) -> str:
    opening = f"Start with {gap.label} by {gap.attribute}."
    if audit.has_seeds:
        claim = audit.settings.primary
        if (claim.label, claim.attribute) == (gap.label, gap.attribute):
            return f"{opening} Compare further methods on it, and look for the shortcut behind it."
        return f"{opening} Make it the study's primary claim, and compare methods that act on it."
    key = {"method": method, "label": gap.label, "attribute": gap.attribute, "metric": gap.metric}
    lies_in = ", ".join(where(audit.causes, **key)["lies_in"]) if len(audit.causes) else ""
    if gap.metric not in ("tpr", "fpr") or (RANKING in lies_in and THRESHOLD not in lies_in):
        return f"{opening} No threshold mends that gap, so take it to the model's maker."
    return f"{opening} “fairscale-ray repair” shows how much of that gap thresholds by group close, and at what cost."
