"""`init`: recognise a dataset and write a commented study file for it."""

import os
import shutil
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import joblib
import pandas as pd
import yaml

from fairscale_ray.cohort.drafting import CLASS, draft_table, image_files
from fairscale_ray.cohort.folder import Folder
from fairscale_ray.cohort.formats import DEFAULTS
from fairscale_ray.cohort.guessing import Candidate, Guess, candidates, guess
from fairscale_ray.cohort.recognise import Recognised, recognise
from fairscale_ray.common.errors import InputError, some
from fairscale_ray.common.storage import Location
from fairscale_ray.common.tables import UTF8, write_csv
from fairscale_ray.study.loading import recipe_path

_EXPLAINED = {
    "format": "The layout of root.",
    "root": "The dataset's folder. --data replaces it for one run.",
    "encoding": "The text encoding of its tables.",
    "columns": "The study's name for a column, then the table's. These are guesses: check them.",
    "labels": "What to predict. The first is the label of the report's primary claim.",
    "tables": "The table with a row for each image.",
    "join": "Further tables about the same images.",
    "images": "Of several copies, the folder to use.",
    "class_column": "What to predict: each image's class. To choose the primary claim's, set audit.primary.label.",
    "list_column": "The column that lists each image's findings.",
    "recode": "Other names for a column's values. Give several one name to merge them.",
    "repeats": "How an image's rows decide its labels: agree, majority or any.",
    "uncertain": "What to do with uncertain labels: drop, negative, positive or missing.",
    "colour": "The images are in colour, and stay so.",
    "attributes": "What to group by: a column, bands (age:40,60,80) or a crossing (sex*age).",
    "volumes": "The table lists NIfTI volumes.",
    "image_size": "The side of the network's input. Smaller is faster.",
}
_FROZEN = """
# Any timm or transformers name. A frozen encoder sees each image once, and every method, seed and fold
# is then fitted in moments. To fine-tune it instead, set frozen to false; only then does `train` apply.
model: {{name: {name}, frozen: true}}
train: {{epochs: 10, batch_size: 32, learning_rate: {learning_rate:.1e}}}"""
_VOLUME_TRAINING = """
# MONAI's 3D ResNet-18, from scratch.
model: {name: resnet18, pretrained: false}
train: {epochs: 80, batch_size: 16}"""
_COMPARISON = """
# The arms to compare; the first is the reference. Join methods with +, as in reweigh+tta.
methods: [baseline, recommended]
# A frozen encoder's head is the same with every seed. To compare methods that train a network, give three or more.
seeds: {seeds}
# Each arm's threshold gives this sensitivity on validation, so that all are compared at one operating point.
threshold: {{rule: tpr, value: 0.8}}

# With a margin, the largest gap you accept, each gap is judged: pass, fail or inconclusive.
# audit: {{margin: 0.1}}
"""
SECONDS_TO_EMBED = 600
SMALL_COHORT = 20_000  # images; below this a fifth of the patients are too few to judge a gap on


class _Encoder(NamedTuple):
    name: str
    image_size: int
    learning_rate: float
    """For fine-tuning it."""
    images_per_core_second: float


# Best first.
_ENCODERS = (
    _Encoder("vit_small_patch14_dinov2", 224, 2e-5, 5),
    _Encoder("resnet18", 224, 1e-3, 20),
    _Encoder("resnet18", 128, 1e-3, 60),
)


@dataclass(frozen=True)
class Initialised:
    study: str
    """The file written."""
    format: str
    images: int
    """How many image files were found."""
    missing: pd.DataFrame
    """`file, needed_for, source` of each table that is not in the folder."""
    notes: tuple[str, ...]
    """What to fetch or check before running, as sentences."""


def init(
    data: str | os.PathLike[str],
    recipe: str | None = None,
    out: str | os.PathLike[str] = "study.yaml",
    encoding: str = UTF8,
) -> Initialised:
    """Write a study file for the dataset in `data`: a sound default, or `recipe` pointed at it."""
    target, folder = Location.of(out), Folder(Location.of(data), encoding=encoding)
    if target.exists():
        raise InputError(f"{target} already exists. Remove it, or name another file with --out.")
    template = recipe_path(recipe).read_text("utf-8") if recipe else None
    found, guessed = recognise(folder), Guess()
    if found.format == "table" and not template:
        found, guessed = _own_table(folder, found, target)
    elif found.format == "table" and found.missing and not found.images:
        raise InputError(f"{folder.root} holds no images and no known table. Check the path.")
    missing = [(table.name, table.needed_for or "every study", table.source) for table in found.missing]
    notes = [
        f"{name}, needed for {use}, is missing. It comes from {source}." for name, use, source in missing
    ]
    if not found.images:
        notes.append("No image was found: JPEG, PNG, DICOM (.dcm) or NIfTI.")
    text, remarks = _from_recipe(template, folder, found) if template else _fresh(folder, found, guessed)
    target.write_text(text)
    table = pd.DataFrame(missing, columns=["file", "needed_for", "source"])
    return Initialised(str(target), found.format, found.images, table, (*notes, *remarks))


def _own_table(folder: Folder, found: Recognised, study: Location) -> tuple[Recognised, Guess]:
    """If no table names the images, one is drafted beside the study file."""
    if tables := candidates(folder):
        return replace(found, missing=()), guess(folder, tables[0], tables[1:])
    if (files := image_files(folder)).empty:
        raise InputError(f"{folder.root} holds no images and no known table. Check the path.")
    file = study.parent / f"{study.name.rpartition('.')[0] or study.name}-images.csv"
    if file.exists():
        raise InputError(f"{file} already exists. Remove it, or name another study file with --out.")
    table = draft_table(folder, files)
    guessed = guess(folder, Candidate(str(file), table.dropna(axis=1, how="all"), "path", set()), [])
    guessed.data = {key: value for key, value in guessed.data.items() if value != []}
    guessed.data |= {"class_column": CLASS, "attributes": guessed.data.get("attributes", ["sex", "age"])}
    blank = [name for name in ("patient", *guessed.data["attributes"], CLASS) if table[name].isna().all()]
    guessed.notes[0] = f"No table names the images, so {file.name} lists them."
    guessed.notes[0] += (
        f" Fill in its {some(blank)}." if blank else " Each image's class is its folder's name."
    )
    if (masks := len(folder.images()) - len(files)) > 0:
        guessed.notes.append(f"It leaves out {masks:,} file(s) in folders whose names suggest masks.")
    write_csv(table, file)
    return replace(found, missing=(), images=len(files)), guessed


def _fresh(folder: Folder, found: Recognised, guessed: Guess) -> tuple[str, list[str]]:
    data: dict[str, Any] = {"format": found.format, "root": str(folder.root)}
    if folder.encoding != UTF8:
        data["encoding"] = folder.encoding
    notes = [*guessed.notes]
    if found.format == "table":
        data |= guessed.data
        predicted = data.get("class_column") or some(data["labels"], 14)
        notes[1:1] = [f"To predict: {predicted}."] * bool(predicted)
        notes += [
            f"Fill in data.{key}: no column stood out."
            for key in ("labels", "attributes")
            if data.get(key) == []
        ]
    else:
        defaults = DEFAULTS[found.format].items()
        data |= {key: list(value) if isinstance(value, tuple) else value for key, value in defaults}
        if (
            any("race" in (table.needed_for or ()) for table in found.missing)
            and "race" in data["attributes"]
        ):
            data["attributes"].remove("race")
            notes.append("Race is left out of data.attributes; add it once that file is there.")
    volumetric = found.format == "adni" or data.get("volumes", False)
    encoder = None if volumetric else _affordable_encoder(found.images)
    data["image_size"] = encoder.image_size if encoder else 96
    lines = [
        "# Look at the cohort:  fairscale-ray inspect STUDY --out results",
        "# Train and audit:     fairscale-ray run STUDY --out results",
        f"name: {_inline(folder.root.name or 'study')}\n\ndata:",
        *(f"  # {_EXPLAINED[key]}\n  {key}: {_inline(value)}" for key, value in data.items()),
    ]
    if encoder and found.images < SMALL_COHORT and not guessed.has_split:
        lines += ["  # Each patient is tested once. Without folds the split is 70/10/20."]
        lines += ["  split: {folds: 5}"]
    else:
        lines += ["  # Patients are split 70/10/20, unless a table has a split column."]
        lines += ["  # split: {test: 0.2, validation: 0.125, seed: 0}"]
    if volumetric:
        lines += ["  # Brain masks or SPM's tissue maps; without them the whole head is used."]
        lines += ['  # masks: {folder: ., names: ["c1{name}", "c2{name}", "c3{name}"]}']
    elif not data.get("colour"):
        source = {"chexmask": list(found.chexmask)} if found.chexmask else {"folder": "masks"}
        lines += ["  # Lung masks, for the mask and crop methods. Images without a good one are excluded."]
        lines += [f"  # masks: {_inline(source)}"]
    training = _FROZEN.format(**encoder._asdict()) if encoder else _VOLUME_TRAINING
    return "\n".join([*lines, training, _COMPARISON.format(seeds=[0] if encoder else [0, 1, 2])]), notes


def _affordable_encoder(images: int) -> _Encoder:
    """The best that this machine runs over these images in minutes, or else the quickest."""
    if shutil.which("nvidia-smi"):  # without a driver, torch need not be imported to know
        import torch

        if torch.cuda.is_available():
            return _ENCODERS[0]
    core_seconds = SECONDS_TO_EMBED * joblib.cpu_count()
    return next(
        (each for each in _ENCODERS if images <= core_seconds * each.images_per_core_second), _ENCODERS[-1]
    )


def _from_recipe(text: str, folder: Folder, found: Recognised) -> tuple[str, list[str]]:
    """Only the root's own characters change, so that the recipe keeps its comments."""
    recipe, notes = yaml.safe_load(text), []
    document: Any = yaml.compose(text)
    data = next(value for key, value in document.value if key.value == "data")
    root = next((value for key, value in data.value if key.value == "root"), None)
    if root is None:
        raise InputError("This recipe draws its own phantom cohort and takes no data. Choose another.")
    if (format := recipe["data"].get("format", "table")) != found.format:
        notes.append(
            f"The recipe is for {format}, but the folder looks like {found.format}. Check its data section."
        )
    notes += [f"Set external.{name}.root, or remove that cohort." for name in recipe.get("external") or {}]
    if folder.encoding != UTF8:
        notes.append(f"Add `encoding: {folder.encoding}` under data.")
    if recipe["data"].get("masks"):
        notes.append("The recipe uses masks. Check that data.masks points at yours.")
    return text[: root.start_mark.index] + _inline(str(folder.root)) + text[root.end_mark.index :], notes


def _inline(value: object) -> str:
    """One line of YAML, quoted wherever it needs to be."""
    in_a_list = yaml.safe_dump(
        [value], default_flow_style=True, allow_unicode=True, width=2**30, sort_keys=False
    )
    return in_a_list.removeprefix("[").removesuffix("]\n")
