"""What is left of real gaps, beside the peers on the same features: python -m benchmarks.real_gaps NIH FOLDER"""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from concept_erasure import LeaceEraser
from fairlearn.postprocessing import ThresholdOptimizer
from oxonfair import DeepFairPredictor
from oxonfair import group_metrics as oxon
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.preprocessing import StandardScaler

from benchmarks.nih_tasks import (
    OVERALL_TPR,
    Tasks,
    by_group,
    features_of,
    measure_studies,
    run_splits,
    show,
    summary,
    task_name,
)
from fairscale_ray.analysis.record import StudyRecord
from fairscale_ray.results import archive

METHODS = ("baseline", "reweigh", "prior-offset", "leace", "equalise", "recommended")
TASKS = (
    Tasks(("Infiltration", "Pneumonia", "No Finding", "Effusion"), "view"),
    Tasks(("Atelectasis",), "age:50"),
    Tasks(("No Finding",), "sex", skewed=True),
    Tasks(("Effusion",), "sex", skewed=True),
)


def peers(features, rows, split, label, attribute, ridge):
    """Each peer's test scores or calls. They get our baseline's penalty, and all the held-out rows that we use."""
    train, validation, test = (split == name for name in ("train", "validation", "test"))
    values, labels = StandardScaler().fit(features[train]).transform(features), rows[label].to_numpy(int)
    groups, held = pd.factorize(rows[attribute], sort=True)[0], train | validation

    def head(inputs, targets, penalty):
        return LogisticRegression(alpha=penalty, max_iter=1000).fit(inputs[train], targets[train])

    def held_out_logits(targets, penalty):
        fitted = head(values, targets, penalty)
        logits = fitted.decision_function(values)
        options = {"groups": rows["patient"][train], "cv": GroupKFold(5), "method": "decision_function"}
        logits[train] = cross_val_predict(fitted, values[train], targets[train], **options)
        return logits.astype(float)

    logits, guesses = held_out_logits(labels, ridge), expit(held_out_logits(groups, 30))
    outputs = np.column_stack([logits, guesses])
    fair = DeepFairPredictor(labels[held], outputs[held], groups[held])
    fair.fit(
        oxon.equalized_odds,
        oxon.recall,
        OVERALL_TPR,
        additional_constraints=[(oxon.pos_pred_rate, _most_called(labels[held], logits[held]), "<")],
    )
    scores = fair.predict_proba({"data": outputs[test], "groups": groups[test], "target": labels[test]})
    yield "OxonFair", scores[:, 1] - scores[:, 0], None

    identity = LogisticRegression().fit(logits[held, None], labels[held])
    optimiser = ThresholdOptimizer(
        estimator=identity, constraints="equalized_odds", objective="balanced_accuracy_score", prefit=True
    ).fit(logits[held, None], labels[held], sensitive_features=groups[held])
    called = optimiser.predict(logits[test, None], sensitive_features=groups[test], random_state=0)
    yield "ThresholdOptimizer", logits[test], called == 1

    eraser = LeaceEraser.fit(torch.from_numpy(values[train]), torch.from_numpy(groups[train]).float())
    erased = eraser(torch.from_numpy(values)).numpy()
    yield "LEACE", head(erased, labels, ridge).decision_function(erased[test]), None


def _most_called(labels, logits):
    """Calling everyone has no gap either, so OxonFair may call at most three points more than the baseline does."""
    return (logits >= np.quantile(logits[labels == 1], 1 - OVERALL_TPR)).mean() + 0.03


def peer_rates(folders, features):
    vectors, rates = pd.read_parquet(features).set_index("image")["features"], []
    vectors.index = vectors.index.str.rsplit(".", n=1).str[0]
    for (tasks, seed), out in folders.items():
        cohort = archive.unpack((out / "record.zip").read_bytes(), StudyRecord).cohort
        rows, split = cohort.rows, cohort.folds[0]
        values = np.stack(vectors[rows["image"].str.rsplit(".", n=1).str[0]].to_list())
        (ridge,) = json.loads((out / "models/baseline/seed-0/model.json").read_text())["provenance"]["ridge"]
        for label in tasks.labels:
            for peer, scores, called in peers(values, rows, split, label, tasks.column, ridge):
                test = rows[split == "test"]
                found = by_group(test[label].to_numpy(), scores, test[tasks.column].to_numpy(), called)
                rates += [
                    each | {"task": task_name(tasks, label), "method": peer, "split": seed} for each in found
                ]
    return pd.DataFrame(rates)


def main(nih, folder):
    warnings.simplefilter("ignore")
    nih, folder = Path(nih).resolve(), Path(folder).resolve()
    folders = run_splits(nih, folder, TASKS, METHODS)
    rates = pd.concat(
        [measure_studies(folders, METHODS), peer_rates(folders, features_of(nih, folder))], ignore_index=True
    )
    table = summary(rates)
    cells = table["tpr"].map("{:.2f}".format) + " " + table["fpr"].map("{:.2f}".format)
    show(cells.unstack("task", sort=False))
    table["gap in one split"] = (
        rates.groupby(["task", "method", "split"])[["tpr", "fpr"]]
        .agg(np.ptp)
        .mean(axis=1)
        .groupby(["task", "method"])
        .mean()
    )
    table["tpr − fpr"] = (rates["tpr"] - rates["fpr"]).groupby([rates["task"], rates["method"]]).mean()
    skewed = table.index.get_level_values("task").str.endswith("skewed")
    for kind in (table[~skewed], table[skewed]):
        by_method = kind.groupby("method", sort=False)
        show(
            by_method[["gap", "gap in one split", "tpr − fpr", "cost"]]
            .mean()
            .assign(worst_cost=by_method["cost"].max()),
            4,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
