"""`export`: a model as ONNX, with all that it takes to score raw files without this package."""

import os
from dataclasses import dataclass
from importlib.util import find_spec

import numpy as np
import pandas as pd
import torch

from fairscale_ray.analysis.findings import Findings
from fairscale_ray.common.errors import InputError, RunError
from fairscale_ray.common.rows import EVERYONE
from fairscale_ray.common.storage import Location
from fairscale_ray.exporting.graph import as_onnx, cells, group_table
from fairscale_ray.exporting.runtime import runtime_files
from fairscale_ray.feed.pipeline import DirectPipeline
from fairscale_ray.inference.scoring import Scorer
from fairscale_ray.models.card import ModelCard
from fairscale_ray.models.model import EncoderSource, Model
from fairscale_ray.repairs.recalibration import calibrated
from fairscale_ray.report.model_card import card_sections
from fairscale_ray.report.page import write_report
from fairscale_ray.results.folder import RECORD
from fairscale_ray.results.ownership import Output
from fairscale_ray.results.record_file import load_findings

FORMAT_VERSION = 1
GRAPH, DESCRIPTION, CARD = "model.onnx", "model.json", "card.html"
TOLERANCE = 0.002
MOST_BYTES = 2**31  # of one ONNX file
CPU = torch.device("cpu")


@dataclass(frozen=True)
class Exported:
    folder: str
    card: str
    """Where the model card is."""
    difference: float
    """The most by which ONNX Runtime's scores differed from the model's, on drawn images."""


def export(
    model: str | os.PathLike[str] | Model, out: str | os.PathLike[str], encoder: EncoderSource = None
) -> Exported:
    """Write `model.onnx`, `score.py` with its preprocessing, `model.json` and `card.html`, which carries the audit."""
    if not all(map(find_spec, ("onnxscript", "onnxruntime"))):
        raise InputError('export needs ONNX. Install this package as ".[onnx]".')
    folder, saved = Output.folder(out, "export"), None if isinstance(model, Model) else Location.of(model)
    loaded = model.to(CPU) if isinstance(model, Model) else Model.load(Location.of(model), CPU, encoder)
    card = _exportable(loaded)
    files = runtime_files(card.preprocessing)
    folder.reserve(GRAPH, DESCRIPTION, CARD, *files)
    findings, method = _audit_of(saved, card)
    try:
        graph = as_onnx(loaded)
    except torch.onnx.OnnxExporterError as error:
        raise RunError(
            f"{card.network.name} cannot be written as ONNX: {error.__cause__ or error!s:.400}"
        ) from None
    if not (difference := _difference(loaded, graph)) < TOLERANCE:
        raise RunError(
            f"In ONNX Runtime this model's scores differ by {difference:.2g}, so it was not exported."
        )
    (folder / GRAPH).write_bytes(graph)
    for name, text in files.items():
        (folder / name).write_text(text)
    (folder / DESCRIPTION).write_json(_description(card))
    needs = {name: card.groups[name] for name in group_table(card)[0]}
    sections = card_sections(card.preprocessing, _thresholds(card), needs, findings, method)
    write_report(
        folder / CARD,
        f"Model card: {findings.record.study.name if findings else card.network.name}",
        sections,
    )
    return Exported(str(folder), str(folder / CARD), difference)


def _exportable(model: Model) -> ModelCard:
    card = model.card
    if card.feature_names:
        raise InputError("This model scores features, not images, so there is no encoder to export with it.")
    if {*card.route_by, *card.threshold_by} - card.groups.keys():
        raise InputError(
            "This model is of 0.1.0, and does not list its groups. Run its study again, which trains nothing."
        )
    weights = {id(each): each.nbytes for network in model.networks for each in network.parameters()}
    if sum(weights.values()) >= MOST_BYTES:
        raise InputError("This model is above the limit of 2 GB for an ONNX file.")
    return card


def _audit_of(model: Location | None, card: ModelCard) -> tuple[Findings | None, str | None]:
    """If it lies in a study's folder, and is the model that the study last audited there."""
    out, _, path = str(model).rpartition("/models/")
    if not (out and (Location(out) / RECORD).exists()):
        return None, None
    findings = load_findings(Location(out))
    own = (
        each
        for each in findings.record.models
        if each.path == path and each.settings == card.provenance.get("settings")
    )
    return findings, next((each.method for each in own), None)


def _difference(model: Model, graph: bytes) -> float:
    """Against the code that `predict` runs, in float32, for a few groups."""
    import onnxruntime

    card, random = model.card, np.random.default_rng(0)
    groups = np.arange(3) * (len(group_table(card)) - 1) // 2
    ramp = np.linspace(0, 200, card.preprocessing.shape[-1]) * random.random(
        (3, *card.preprocessing.array_shape[:-1], 1)
    )
    pixels = (ramp + random.integers(0, 50, ramp.shape)).astype(np.uint8)
    scorer = Scorer(DirectPipeline(CPU, card.mean, card.std), bf16=False)
    scores = scorer.scores(model, pixels, card.routes_for(cells(card, card.route_by))[groups])
    expected = calibrated(scores, cells(card, card.calibration_by)[groups], card.calibration)
    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
    inputs = {"pixels": pixels, "group": groups}
    found, _ = session.run(None, {each.name: inputs[each.name] for each in session.get_inputs()})
    return float(np.abs(found - expected).max())


def _description(card: ModelCard) -> dict[str, object]:
    return {
        "export_format_version": FORMAT_VERSION,
        **card.model_dump(
            mode="json", include={"labels", "task", "preprocessing", "threshold_by", "thresholds"}
        ),
        "needs_mask": card.brain_masks or card.preprocessing.needs_mask,
        "groups": group_table(card),
    }


def _thresholds(card: ModelCard) -> pd.DataFrame:
    columns = {
        "Threshold" if group == EVERYONE else f"For {group}": values
        for group, values in card.thresholds.items()
    }
    return pd.DataFrame({"Finding": card.labels, **columns})
