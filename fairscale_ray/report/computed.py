"""The section that says how the audit was computed and what its terms mean."""

import numpy as np
import pandas as pd

from fairscale_ray.auditing.result import Audit
from fairscale_ray.auditing.verdicts import MOST_UNCOVERED
from fairscale_ray.common.small_cells import FEWEST_PATIENTS
from fairscale_ray.report.section import Details, Points, Section, Table
from fairscale_ray.report.summaries import margin_named

_TERMS = {
    "Sensitivity, TPR": "The true positive rate: the share of true cases that the model reports.",
    "Specificity": "The share of negative cases that the model clears. Its gaps are those of FPR.",
    "False alarms, FPR": "The false positive rate, which is 1 less specificity. For No Finding it is the "
    "underdiagnosis rate: ill patients called healthy.",
    "AUROC": "The chance that a true case scores above a negative one. 0.5 is guessing and 1 is perfect.",
    "Beats chance": "AUROC is shown to be above 0.5, and TPR above FPR. Both must hold within groups too, since "
    "a score that only reads the group can rank a whole cohort well.",
    "AUPRC, precision": "The share of reported cases that are true: averaged over thresholds, and at this "
    "one.",
    "ECE": "Calibration error: how far scores are from observed rates, over ten bins of equal size. Noise "
    "inflates it in small groups; the debiased form removes much of that.",
    "BCE, Brier score": "The mean logarithmic and squared errors of the scores. Like precision and error "
    "rate, they differ between groups whenever prevalence does.",
    "Parity difference, disparate impact": "The gap in the share of images called positive, and the ratio "
    "of the lowest share to the highest.",
    "Equalised odds": "The larger of the TPR and FPR gaps.",
    "Noise floor": "The average gap that a perfectly fair model would show in groups of these sizes. It is "
    "not a test.",
    "macro": "The plain average over labels: for each attribute, those that can be judged in all of its groups "
    "that are large enough for any.",
}


def how_computed(audit: Audit) -> Section:
    settings = audit.settings
    steps = [
        f"Patients, not images, were resampled {settings.resamples:,} times, so that "
        "several images of one person do not count as independent evidence.",
        f"A group enters a gap if the metric rests on at least {FEWEST_PATIENTS} of its patients. A gap's "
        "range allows for every pair of groups that could have been the best and the worst. Patients with no "
        "recorded group are compared with all the rest. An image with no score counts as a wrong call.",
    ]
    if settings.margin is not None:
        steps.append(
            f"A gap fails if its whole range is above {margin_named(audit)}. It passes if its whole range is "
            f"below, groups too small to judge hold under {MOST_UNCOVERED:.0%} of the patients, and the model is "
            "shown to beat chance. A model passes if every judged gap passes. It fails if one still fails after "
            "allowing for the number of gaps (Bonferroni); a gap that then no longer fails is marked “fails singly”."
        )
    if len(audit.methods) > 1:
        seeds = " Each statistic is averaged over seeds, and its interval allows for both patients and seeds."
        steps.append(
            f"Methods are compared on the same patients.{seeds if audit.has_seeds else ''} “Not shown” means too "
            "little evidence, not no change."
        )
    if len(audit.methods) > 1 and audit.criteria.matched:
        steps.append(
            "“Matched TPR” moves a method's threshold until its overall TPR on these patients equals that of "
            f"{settings.reference}. It is a check on the comparison, not a threshold to deploy."
        )
    steps.append(
        "The labels are taken as true, and the results hold for patients like these. A gap shows that "
        "performance differs, not what causes it."
    )
    terms = Table(pd.DataFrame(_TERMS.items(), columns=["Term", "Meaning"]))
    spans = "seeds, folds or groups" if audit.has_seeds else "groups"
    caption = f"A score at or above the threshold is positive. A range spans {spans}."
    thresholds = Details("Thresholds", [Table(_thresholds(audit), caption)])
    return Section("How it was computed", [Points("Method", steps), terms, thresholds])


def _thresholds(audit: Audit) -> pd.DataFrame:
    labels, lines = audit.population.labels, []
    for method in audit.methods:
        used = [np.atleast_2d(model.thresholds) for model in audit.models if model.method == method]
        every = np.concatenate([np.broadcast_to(each, (len(each), len(labels))) for each in used])
        spans = (
            dict.fromkeys(f"{end:.4g}" for end in ends)
            for ends in zip(every.min(0), every.max(0), strict=True)
        )
        texts = (" to ".join(span).replace("nan", "none") for span in spans)
        lines.append(
            (method, "; ".join(f"{label}: {text}" for label, text in zip(labels, texts, strict=True)))
        )
    return pd.DataFrame(lines, columns=["Method", "Threshold"])
