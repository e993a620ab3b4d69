"""The commands that use a saved model."""

from typing import Annotated

import typer

import fairscale_ray
from fairscale_ray.cli.options import Encoding

ModelFolder = Annotated[str, typer.Argument(metavar="MODEL", help="models/<method>/seed-<n> of a run.")]
Images = Annotated[
    str, typer.Argument(metavar="IMAGES", help="A folder, one image, or a table with a `path` column.")
]
EncoderFile = Annotated[
    str | None, typer.Option(metavar="FILE", help="The Python file that defines your own encoder. It is run.")
]


def predict(
    model: ModelFolder,
    images: Images,
    out: Annotated[str, typer.Option(metavar="FILE", help="The CSV to write: `path` and a score per label.")],
    tta: Annotated[bool, typer.Option("--tta", help="Average 12 distorted views of each image.")] = False,
    decisions: Annotated[
        bool, typer.Option("--decisions", help="Add 0/1 calls by the model's thresholds.")
    ] = False,
    precision: Annotated[
        str | None, typer.Option(metavar="TYPE", help="bf16 or float32. Default: as trained.")
    ] = None,
    cluster: Annotated[bool, typer.Option("--cluster", help="Use the Ray cluster in RAY_ADDRESS.")] = False,
    encoding: Encoding = "utf-8",
    encoder: EncoderFile = None,
) -> None:
    """Score raw images with a saved model. Unreadable ones keep an empty row, and the exit code is then 2."""
    scores = fairscale_ray.predict(
        model, images, out, tta, decisions, precision, cluster, encoding=encoding, encoder=encoder
    )
    print(f"Wrote {len(scores):,} rows to {out}")
    if scores.attrs["unreadable"]:
        raise typer.Exit(2)


def explain(
    model: ModelFolder,
    images: Images,
    out: Annotated[str, typer.Option(metavar="DIR", help="The output folder.")],
    compare: Annotated[
        list[str] | None, typer.Option(metavar="MODEL", help="A model to show beside it. Repeats.")
    ] = None,
    label: Annotated[
        str | None, typer.Option(metavar="NAME", help="The label to explain. Default: the first.")
    ] = None,
    group: Annotated[
        str | None, typer.Option(metavar="COL", help="A column of the table to average by.")
    ] = None,
    per_group: Annotated[int, typer.Option(min=1, help="The most patients to draw from each group.")] = 50,
    cases: Annotated[
        int, typer.Option(min=0, help="Single cases per group, written to patient-images/.")
    ] = 3,
    patient: Annotated[
        str | None, typer.Option(metavar="COL", help="The patient's id. Default: patient.")
    ] = None,
    one_row_per_patient: Annotated[
        bool, typer.Option("--one-row-per-patient", help="In place of --patient, if none has two images.")
    ] = False,
    encoding: Encoding = "utf-8",
    encoder: EncoderFile = None,
) -> None:
    """Draw Grad-CAM and integrated-gradients maps, averaged by group and for single cases."""
    explanation = fairscale_ray.explain(
        model,
        images,
        out,
        compare or (),
        label,
        group,
        per_group,
        cases,
        patient=patient,
        one_row_per_patient=one_row_per_patient,
        encoding=encoding,
        encoder=encoder,
    )
    print(explanation.summary.dropna(axis=1, how="all").to_string(index=False, float_format="%.3f"))
    print(
        f"Report: {out.rstrip('/')}/explain.html. Pictures of single patients are apart, in patient-images/."
    )


def export(
    model: ModelFolder,
    out: Annotated[str, typer.Option(metavar="DIR", help="The folder to write.")],
    encoder: EncoderFile = None,
) -> None:
    """Write a model as ONNX, with its preprocessing, thresholds and audit. It then needs neither torch nor this."""
    made = fairscale_ray.export(model, out, encoder)
    print(
        f"Wrote {made.folder}. Its scores are within {made.difference:.1g} of the model's. Open {made.card}."
    )
