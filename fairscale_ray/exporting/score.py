"""Score images with the model in this folder.

    python score.py IMAGES SCORES.csv

IMAGES is a folder, one image, or a CSV file with `path` and, if the model needs them, `mask` and groups.
"""

import argparse
import csv
import json
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnxruntime

from fairscale_ray.common.storage import Location
from fairscale_ray.imaging.files import UnreadableImage, is_image_file
from fairscale_ray.imaging.load import load_preprocessed
from fairscale_ray.imaging.settings import Preprocessing


class Model:
    def __init__(self, folder: Path = Path(__file__).parent) -> None:
        self.card = json.loads((folder / "model.json").read_text("utf-8"))
        self.preprocessing = Preprocessing(**self.card["preprocessing"])
        onnxruntime.disable_telemetry_events()
        self.session = onnxruntime.InferenceSession(folder / "model.onnx")

    def score(
        self, path: str, mask: str | None = None, groups: dict[str, str] | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each label's score and threshold. A score at or above its threshold is positive."""
        if self.card["needs_mask"] and not mask:
            raise UnreadableImage("this model needs its mask")
        (pixels,) = load_preprocessed(path, mask if self.card["needs_mask"] else None, [self.preprocessing])
        inputs = {"pixels": pixels[None]}
        if len(self.card["groups"]) > 1:
            inputs["group"] = np.array([self._place(groups or {})], np.int64)
        scores, thresholds = self.session.run(None, inputs)
        return scores[0], thresholds[0]

    def _place(self, groups: dict[str, str]) -> int:
        table = self.card["groups"]
        for name in table[0]:
            known = sorted({each[name] for each in table} - {None})
            if groups.get(name) not in (*known, ""):
                raise ValueError(
                    f"This model needs each patient's {name}: one of {known}, or blank if not stated."
                )
        return table.index({name: groups[name] or None for name in table[0]})


def listed(images: Path) -> tuple[Path, list[dict[str, str]]]:
    if images.is_dir():
        names = (file.relative_to(images).as_posix() for file in images.rglob("*") if file.is_file())
        shown = (name for name in names if "/." not in f"/{name}")
        return images, [{"path": name} for name in sorted(shown) if is_image_file(Location.of(images / name))]
    if is_image_file(Location.of(images)):
        return images.parent, [{"path": images.name}]
    with images.open(newline="", encoding="utf-8-sig") as file:
        table = csv.DictReader(file)
        if "path" not in (table.fieldnames or ()):
            raise ValueError(f"{images} must be separated by commas, and have the column `path`.")
        return images.parent, list(table)


def scored(model: Model, images: Path) -> Iterator[list[object]]:
    """An unreadable image keeps its row, with no scores."""
    root, rows = listed(images)
    if not rows:
        raise ValueError(f"Found no images in {images}.")
    for row in rows:
        mask = "|".join(str(root / each) for each in row["mask"].split("|")) if row.get("mask") else None
        try:
            scores, thresholds = model.score(str(root / row["path"]), mask, row)
            calls = [
                "" if np.isnan(least) else int(score >= least)
                for score, least in zip(scores, thresholds, strict=True)
            ]
            yield [row["path"], *scores, *calls]
        except UnreadableImage as error:
            print(f"{row['path']} has no score: {error}", file=sys.stderr)
            yield [row["path"], *[""] * 2 * len(model.card["labels"])]


def as_text(cell: object) -> object:
    """So that a spreadsheet runs no name as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("images", type=Path)
    parser.add_argument("scores", type=Path, help="a new file")
    arguments, model = parser.parse_args(), Model()
    if arguments.scores.exists():
        parser.error(f"{arguments.scores} already exists. Name another file.")
    try:
        rows = list(scored(model, arguments.images))
    except (ValueError, OSError) as error:
        parser.error(str(error))
    header = ["path", *model.card["labels"], *(f"{label} decision" for label in model.card["labels"])]
    with arguments.scores.open("x", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows(map(as_text, row) for row in [header, *rows])
    return 2 if any(row[1] == "" for row in rows) else 0


if __name__ == "__main__":
    sys.exit(main())
