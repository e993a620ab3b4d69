"""Heads on cached features, beside scikit-learn and PyTorch, and as whole studies."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits
from torch.nn.functional import binary_cross_entropy_with_logits

from benchmarks.shell import run
from benchmarks.timing import row, seconds
from fairscale_ray.common.rows import Rows
from fairscale_ray.common.task import Task
from fairscale_ray.methods import METHODS
from fairscale_ray.methods.corrections import corrections
from fairscale_ray.methods.ridge import Basis
from fairscale_ray.training.heads import PATIENCE, RIDGES, Examples, HeadSolver
from fairscale_ray.training.settings import TrainSettings

LABELS = tuple("ABCDEFG")
ARMS = (
    (),
    ("reweigh",),
    ("class-weight",),
    ("reweigh", "class-weight"),
)  # those that scikit-learn can express


def draw(count, width, seed=0):
    """Features whose variances fall as an encoder's do, with labels that the group helps to predict."""
    random = np.random.default_rng(seed)
    latent = random.standard_normal((count, width), np.float32)
    spread = (1 + np.arange(width, dtype=np.float32)) ** -0.7
    group = (latent[:, 2] > 0).astype(int)
    slopes = random.standard_normal((width, len(LABELS)), np.float32) * spread[:, None] ** 0.6 / 3
    labels = random.logistic(size=(count, len(LABELS))) < latent @ slopes + group[:, None] - 2
    mixing = spread[:, None] * np.linalg.qr(random.standard_normal((width, width), np.float32))[0]
    return latent @ mixing, labels.astype(np.float32), group


def examples(features, labels, group):
    index = np.arange(len(labels))
    rows = Rows(index, index.astype(np.uint64), labels, LABELS, {"sex": group}, {"sex": ("F", "M")})
    return Examples(rows, torch.from_numpy(features)[None])


def build(arm):
    return [METHODS[name](("sex",)) if name == "reweigh" else METHODS[name]() for name in arm]


def ours(train, validation):
    solver = HeadSolver(Basis.of(train.features[0]), TrainSettings(), Task.MULTI_LABEL)
    heads = [solver.fit(build(arm), train, validation).head for arm in ARMS]
    return heads[-1](validation.features[0]).detach().numpy()


def peer(fitter, train, validation):
    """The same penalties and the same stop, each fit starting from the last."""
    centre, spread = train.features[0].mean(0), train.features[0].std(0)
    inputs, held = ((each.features[0] - centre) / spread for each in (train, validation))
    for arm in ARMS:
        weights, judged = (corrections(build(arm), each.rows, False)[0] for each in (train, validation))
        fit, logits, losses = fitter(inputs, train.rows.labels, weights), [], []
        for ridge in RIDGES * inputs.shape[1]:
            logits.append(fit(ridge, held))
            losses.append(
                ((np.logaddexp(0, logits[-1]) - validation.rows.labels * logits[-1]) * judged).mean()
            )
            if len(losses) - 1 - np.argmin(losses) >= PATIENCE:
                break
    return logits[np.argmin(losses)]


def scikit_learn(inputs, labels, weights):
    heads = [LogisticRegression(warm_start=True, max_iter=1000) for _ in LABELS]

    def fit(ridge, held):
        for head, label, weight in zip(heads, labels.T, weights.T, strict=True):
            head.set_params(alpha=ridge).fit(inputs.numpy(), label, weight)
        return np.column_stack([head.decision_function(held.numpy()) for head in heads])

    return fit


def pytorch(inputs, labels, weights):
    """All labels in one layer, by full-batch L-BFGS, to scikit-learn's tolerance."""
    head, labels, weights = (
        torch.nn.Linear(inputs.shape[1], len(LABELS)),
        torch.tensor(labels),
        torch.tensor(weights).float(),
    )
    torch.nn.init.zeros_(head.weight)

    def fit(ridge, held):
        options = {
            "max_iter": 1000,
            "history_size": 10,
            "tolerance_grad": 1e-4,
            "line_search_fn": "strong_wolfe",
        }
        optimizer = torch.optim.LBFGS(head.parameters(), **options)

        def loss():
            optimizer.zero_grad()
            total = binary_cross_entropy_with_logits(head(inputs), labels, weights, reduction="sum")
            (mean := (total + ridge / 2 * head.weight.square().sum()) / len(inputs)).backward()
            return mean

        optimizer.step(loss)
        return head(held).detach().numpy()

    return fit


def heads_alone():
    for count, width in ((3000, 768), (10_000, 512)):
        arrays, cut = draw(count, width), count * 7 // 8
        train, validation = (
            examples(*(each[part] for each in arrays)) for part in (slice(cut), slice(cut, None))
        )
        found = ours(train, validation)
        taken = seconds(lambda train=train, validation=validation: ours(train, validation), 1)
        for name, fitter in (("scikit-learn", scikit_learn), ("PyTorch's L-BFGS", pytorch)):
            times = []
            for limit in (
                (1, None) if fitter is scikit_learn else (None,)
            ):  # the better of one BLAS thread and all
                with threadpool_limits(limit, "blas"):
                    started, expected = time.perf_counter(), peer(fitter, train, validation)
                    times.append(time.perf_counter() - started)
            aurocs = [roc_auc_score(validation.rows.labels, each) for each in (found, expected)]
            agree = f"AUROC {aurocs[0]:.4f} and {aurocs[1]:.4f}"
            yield row(f"{len(ARMS)} heads of 7 labels, {count:,} × {width}", name, taken, min(times), agree)


def large_studies(folder):
    for count in (20_000, 200_000):
        (root := Path(folder, f"features-{count}")).mkdir()
        features, labels, group = draw(count, 768)
        np.save(root / "features.npy", features)
        manifest = pd.DataFrame(labels.astype(int), columns=LABELS).assign(sex=np.where(group, "M", "F"))
        manifest.assign(patient=np.arange(count) // 3).to_csv(root / "manifest.csv", index=False)
        data = {"root": str(root), "features": "features.npy", "labels": list(LABELS), "attributes": ["sex"]}
        taken, memory = run(
            {"data": data, "methods": ["baseline", "leace", "recommended"]}, f"{root}-out", 0.2
        )
        yield row(
            f"A study of 3 methods on {count:,} × 768 features: peak {memory:.1f} GB", None, taken, None
        )


def measure():
    yield from heads_alone()
    with tempfile.TemporaryDirectory() as folder:
        yield from large_studies(folder)
