"""A seeded synthetic cohort in which the true size of the shortcut is known.

Each finding is a shadow whose density overlaps between sick and well patients, so no model can be sure.
Sex is always visible: men have denser collarbones (in volumes, a denser frontal band). Sex predicts
Opacity in training and validation but not in test, so a model that leans on it shows a gap there.
"""

import gzip
from typing import Any

import cv2
import numpy as np
import pandas as pd
from pydantic import Field

from fairscale_ray.common.settings import Settings
from fairscale_ray.common.storage import Location, fingerprint
from fairscale_ray.common.wholeness import is_sealed, seal

VERSION = 1
SEPARATION = 1.6  # of a finding's density between sick and well, in SDs; the best possible AUROC is 0.871
COLLARBONES = (-0.56, 0.06)  # centre row and half-height of the cue, on a canvas from −1 to 1


class PhantomSettings(Settings):
    train: int = Field(1500, ge=1, le=1_000_000)
    """Training patients. A patient has one to three images."""
    validation: int = Field(400, ge=1, le=1_000_000)
    """Validation patients."""
    test: int = Field(1500, ge=1, le=1_000_000)
    """Test patients."""
    strength: float = Field(0.6, ge=0, lt=1)
    """Opacity's prevalence in men minus that in women, in training and validation."""
    true_difference: bool = False
    """Keep that difference in the test split too, as a real difference in prevalence would be."""
    cue: bool = True
    """Make sex visible in the images."""
    volumes: bool = False
    """Draw brain-like volumes instead of chests."""
    seed: int = Field(0, ge=0)
    """Seed of the patients and their images."""


def _distance(axes: list[Any], centre: Any, radii: Any) -> Any:
    """Squared distance from an ellipse's centre, 1 on its rim."""
    return sum(((axis - at) / radius) ** 2 for axis, at, radius in zip(axes, centre, radii, strict=True))


def _inside(distance: np.ndarray) -> np.ndarray:
    return np.clip((1 - distance) * 5 + 0.5, 0, 1)


def _axes(size: int, dimensions: int, anatomy: np.random.Generator, film: np.random.Generator) -> list[Any]:
    """Canvas coordinates, scaled by the patient's build and shifted by this image's positioning."""
    grid = np.meshgrid(*[np.linspace(-1, 1, size)] * dimensions, indexing="ij", sparse=True)
    return [axis * anatomy.uniform(0.95, 1.05) + film.uniform(-0.03, 0.03) for axis in grid]


def _expose(picture: np.ndarray, film: np.random.Generator) -> np.ndarray:
    return (np.clip(picture + film.normal(0, 0.015, picture.shape), 0, 1) * 255).astype(np.uint8)


def draw_chest(
    size: int, seed: Any, cue: bool = False, densities: tuple[float, float] = (2.0, 2.0), visit: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """An 8-bit chest and its 0/255 lung mask. `densities` are those of the opacity and the nodule."""
    anatomy, film = np.random.default_rng(seed), np.random.default_rng([*np.atleast_1d(seed), visit + 1])
    y, x = axes = _axes(size, 2, anatomy, film)
    mirrored = [y, abs(x)]
    lungs = _inside(_distance(mirrored, (-0.05, 0.38), (0.64, 0.29)))
    heart = _inside(_distance(axes, (0.3, 0.1), (0.27, anatomy.uniform(0.22, 0.3))))
    ribs = np.cos((y - 0.6 * (abs(x) - 0.3) ** 2) * 26 + anatomy.uniform(0, 6.3))
    picture = 0.05 + 0.5 * _inside(_distance(axes, (0.25, 0), (1.2, 0.9))) + 0.14 * np.exp(-((x / 0.07) ** 2))
    picture += lungs * (1 - heart) * (0.03 * ribs - 0.35) + 0.08 * heart
    collarbones = _distance(
        [y + 0.15 * (abs(x) - 0.4), abs(x)], (COLLARBONES[0], 0.42), (COLLARBONES[1], 0.34)
    )
    picture += (0.3 if cue else 0.06) * _inside(collarbones)
    for density, centre, radius in zip(densities, [(0.15, -0.4), (-0.17, 0.4)], [0.17, 0.08], strict=True):
        shadow = np.exp(-_distance(axes, centre + film.uniform(-0.07, 0.07, 2), (radius, radius)))
        picture += 0.07 * max(density + 2, 0) * shadow
    return _expose(picture, film), ((lungs > 0.5) | (heart > 0.5)).astype(np.uint8) * 255


def draw_brain(
    size: int, seed: Any, cue: bool = False, densities: tuple[float, float] = (2.0, 2.0), visit: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """An 8-bit brain-like volume in RAS order and its 0/255 mask."""
    anatomy, film = np.random.default_rng(seed), np.random.default_rng([*np.atleast_1d(seed), visit + 1])
    x, y, z = axes = _axes(size, 3, anatomy, film)
    outline = _distance(axes, (0, 0, 0), (0.8, 0.9, 0.8))
    brain = _inside(outline)
    picture = 0.35 * brain + 0.1 * _inside(outline * 1.6)
    picture -= 0.3 * _inside(_distance([abs(x), y, z], (0.12, 0, 0.1), (0.09, 0.3, 0.15)))
    picture += 0.6 * _inside(_distance(axes, (0, -0.15, -0.55), (0.2, 0.2, 0.2)))  # anchors min-max scaling
    picture += 0.3 * cue * _inside(_distance(axes, (0, 0.62, 0), (0.45, 0.15, 0.4)))
    for density, centre, radius in zip(
        densities, [(-0.42, -0.25, 0), (0.42, -0.2, 0)], [0.25, 0.15], strict=True
    ):
        shadow = np.exp(-_distance(axes, centre + film.uniform(-0.05, 0.05, 3), [radius] * 3))
        picture += 0.07 * max(density + 2, 0) * shadow
    return _expose(picture, film), (brain > 0.5).astype(np.uint8) * 255


def phantom_table(settings: PhantomSettings) -> pd.DataFrame:
    """One row per image, with the hidden density of each finding."""
    parts = []
    for index, split in enumerate(("train", "validation", "test")):
        random, count = np.random.default_rng([settings.seed, index]), getattr(settings, split)
        male = random.random(count) < 0.5
        tie = settings.strength if split != "test" or settings.true_difference else 0
        patients = pd.DataFrame(
            {
                "number": index * 10**6 + np.arange(count),
                "split": split,
                "sex": np.where(male, "Male", "Female"),
                "age": random.integers(20, 95, count),
                "Opacity": (random.random(count) < 0.5 + tie * (male - 0.5)).astype(int),
                "Nodule": (random.random(count) < 0.3).astype(int),
            }
        )
        patient = np.repeat(np.arange(count), random.choice([1, 2, 3], count, p=[0.6, 0.3, 0.1]))
        rows = patients.iloc[patient]
        for label in ("Opacity", "Nodule"):  # half of the variance is the patient's own
            noise = (random.normal(size=count)[patient] + random.normal(size=len(patient))) / np.sqrt(2)
            rows[f"{label} density"] = SEPARATION * rows[label] + noise
        parts.append(rows)
    table = pd.concat(parts, ignore_index=True)
    return table.assign(visit=table.groupby("number").cumcount(), patient="P" + table["number"].astype(str))


def _encode(picture: np.ndarray) -> bytes:
    if picture.ndim == 2:
        return cv2.imencode(".png", picture)[1].tobytes()
    import nibabel

    return gzip.compress(nibabel.Nifti1Image(picture, np.eye(4)).to_bytes(), compresslevel=1, mtime=0)


def write_phantom(settings: PhantomSettings, size: int, cache: Location) -> Location:
    """A folder in the `table` format, drawn on first use."""
    root = cache / f"phantom-{fingerprint(VERSION, settings.model_dump(), size)}"
    if is_sealed(root):
        return root
    table = phantom_table(settings)
    draw, suffix = (draw_brain, ".nii.gz") if settings.volumes else (draw_chest, ".png")
    names = table["patient"] + "_" + table["visit"].astype(str) + suffix
    table = table.assign(path="images/" + names, mask="masks/" + names)
    for row in table.to_dict("records"):
        cue = settings.cue and row["sex"] == "Male"
        densities = (row["Opacity density"], row["Nodule density"])
        image, mask = draw(size, [settings.seed, row["number"]], cue, densities, row["visit"])
        (root / row["path"]).write_bytes(_encode(image))
        (root / row["mask"]).write_bytes(_encode(mask))
    columns = ["path", "patient", "split", "mask", "Opacity", "Nodule", "sex", "age"]
    (root / "manifest.csv").write_text(table[columns].to_csv(index=False))
    seal(root)
    return root
