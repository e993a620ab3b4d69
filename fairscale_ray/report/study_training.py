"""The report's sections on training: failures and learning curves."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from fairscale_ray.analysis.record import ModelRecord
from fairscale_ray.report.section import Callout, Details, Figure, Section, Table
from fairscale_ray.report.style import panels, series, styled


def failure_section(failures: Iterable[str]) -> Section:
    """An exception's text may hold a path, so only the trials are named."""
    blocks = [Callout("Failed", f"{title}. The cause is in ray.log.", "bad") for title in failures]
    return Section("Trials that failed and are left out", blocks)


@styled()
def curves_section(models: Sequence[ModelRecord], attribute: str) -> Section:
    curves = {"train-loss": "Training objective", "loss": "Validation loss"}
    if all(model.curves_by == attribute for model in models):  # a shortcut cannot inflate this one
        curves["within-group-auroc"] = "Validation AUROC within groups"
    else:
        curves["auroc"] = "Validation AUROC"
    methods = list(dict.fromkeys(model.method for model in models))
    figure, axes = panels(1, len(curves), legend=methods)
    for panel, (measure, title) in zip(axes[0], curves.items(), strict=True):
        for model in models:
            values = [epoch[measure] for epoch in model.history]
            style = series(methods.index(model.method), linewidth=0.8, markersize=2.5)
            panel.plot(np.arange(len(values)) + 1, values, **style)
        panel.set(title=title, xlabel="epoch")
        panel.xaxis.get_major_locator().set_params(integer=True)
    caption = (
        "One line per seed. Losses include each method's own weights, so compare them only within a method."
    )
    epochs = pd.DataFrame(
        [(model.title, len(model.history)) for model in models], columns=["model", "epochs trained"]
    )
    return Section("Training", [Figure(figure, caption), Details("Epochs trained", [Table(epochs, keys=1)])])
