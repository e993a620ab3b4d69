"""The report's sections on training: failures and learning curves."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from fairscale_ray.analysis.record import ModelRecord
from fairscale_ray.report.section import Block, Callout, Details, Figure, Section, Table
from fairscale_ray.report.style import panels, series, styled
from fairscale_ray.report.wording import listed


def failure_section(failures: Iterable[str]) -> Section:
    """An exception's text may hold a path, so only the trials are named."""
    blocks = [Callout("Failed", f"{title}. The cause is in ray.log.", "bad") for title in failures]
    return Section("Trials that failed and are left out", blocks)


def curves_section(models: Sequence[ModelRecord], attribute: str) -> Section:
    solved = [model for model in models if model.history and "ridge" in model.history[0]]
    trained = [model for model in models if not (model.history and "ridge" in model.history[0])]
    note = "Losses include each method's own weights, so compare them only within a method."
    blocks: list[Block] = []
    if trained:
        epochs = pd.DataFrame(
            [(model.title, len(model.history)) for model in trained], columns=["model", "epochs trained"]
        )
        blocks.append(_curves(trained, attribute, f"One line per seed. {note}"))
        blocks.append(Details("Epochs trained", [Table(epochs, keys=1)]))
    if solved:
        blocks.append(
            _curves(solved, attribute, f"Each head is converged at each penalty tried. {note}", by_ridge=True)
        )
    if shared := dict.fromkeys(model.method for model in solved if model.settings["seed"] is None):
        blocks.append(
            f"Nothing in the heads of {listed(shared, 30)} is drawn at random, so every seed gives the same model."
        )
    return Section("Training", blocks)


@styled()
def _curves(models: Sequence[ModelRecord], attribute: str, caption: str, by_ridge: bool = False) -> Figure:
    curves = {"train-loss": "Training objective", "loss": "Validation loss"}
    if all(model.curves_by == attribute for model in models):  # a shortcut cannot inflate this one
        curves["within-group-auroc"] = "Validation AUROC within groups"
    else:
        curves["auroc"] = "Validation AUROC"
    methods = list(dict.fromkeys(model.method for model in models))
    distinct = {(model.method, model.settings.get("key", model.title)): model for model in models}
    figure, axes = panels(1, len(curves), legend=methods)
    for panel, (measure, title) in zip(axes[0], curves.items(), strict=True):
        for model in distinct.values():
            values = [epoch[measure] for epoch in model.history]
            steps = [each["ridge"] for each in model.history] if by_ridge else np.arange(len(values)) + 1
            panel.plot(steps, values, **series(methods.index(model.method), linewidth=0.8, markersize=2.5))
        panel.set(title=title, xlabel="ridge penalty" if by_ridge else "epoch")
        if by_ridge:
            panel.set_xscale("log")
            panel.xaxis.set(major_formatter="{x:g}", minor_formatter="")
        else:
            panel.xaxis.get_major_locator().set_params(integer=True)
    return Figure(figure, caption)
