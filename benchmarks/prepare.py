"""Preparing images, per core, beside Pillow; and building a MIMIC-sized manifest.

python -m benchmarks prepare
"""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from PIL import Image

from benchmarks.timing import seconds
from fairscale_ray.cohort.build import list_cohort
from fairscale_ray.cohort.phantom import draw_chest
from fairscale_ray.cohort.settings import DataSettings
from fairscale_ray.common.storage import Location
from fairscale_ray.imaging.load import load_preprocessed
from fairscale_ray.imaging.settings import Preprocessing
from fairscale_ray.results.splits import hold_splits
from tests import layouts

FILES = 8
ROUNDS = 5
MIMIC_IMAGES = 377_110
# Both sides decode a JPEG in full, and its size in bytes decides how long that takes. MIMIC's quality is 95.
CASES = (
    ("2,500 × 3,000 JPEGs of quality 95", (2500, 3000), "jpg", {"quality": 95}),
    ("2,500 × 3,000 JPEGs of quality 75", (2500, 3000), "jpg", {"quality": 75}),
    ("1,024 px PNGs", (1024, 1024), "png", {}),
)
FILTERS = {"its default bicubic": Image.Resampling.BICUBIC, "bilinear": Image.Resampling.BILINEAR}


def radiograph(size: tuple[int, int], seed: int) -> Image.Image:
    """A phantom with a detector's grain, which compresses about as well as a real X-ray."""
    anatomy = cv2.resize(draw_chest(400, seed)[0].astype(np.float32), size, interpolation=cv2.INTER_CUBIC)
    grain = np.random.default_rng(seed).standard_normal(anatomy.shape, np.float32)
    return Image.fromarray((anatomy + 3 * cv2.GaussianBlur(grain, (0, 0), 0.6)).clip(0, 255).astype(np.uint8))


def ours(path: Path) -> np.ndarray:
    return load_preprocessed(str(path), None, [Preprocessing(shape=(224, 224))])[0]


def pillow(path: Path, resample: Image.Resampling) -> np.ndarray:
    return np.asarray(Image.open(path).resize((224, 224), resample))


def median_time(load: Callable[[Path], np.ndarray], paths: list[Path]) -> tuple[float, np.ndarray]:
    def load_all() -> list[np.ndarray]:
        return [load(path) for path in paths]

    return seconds(load_all, ROUNDS), np.array(load_all(), float)


def measure_images(folder: Path) -> list[dict]:
    results = []
    for name, size, suffix, options in CASES:
        paths = [folder / f"{seed}.{suffix}" for seed in range(FILES)]
        for seed, path in enumerate(paths):
            radiograph(size, seed).save(path, **options)
        megabytes = np.mean([path.stat().st_size for path in paths]) / 1e6
        our_seconds, our_pictures = median_time(ours, paths)
        for filter_name, resample in FILTERS.items():
            peer_seconds, peer_pictures = median_time(partial(pillow, resample=resample), paths)
            results.append(
                {
                    "stage": f"Preparing {FILES} {name} ({megabytes:.1f} MB each), one core",
                    "peer": f"Pillow, full decode and {filter_name} resize",
                    "ours_seconds": our_seconds,
                    "peer_seconds": peer_seconds,
                    "agree": bool(np.abs(our_pictures - peer_pictures).mean() < 1.5),
                }
            )
    return results


def measure_manifest(folder: Path) -> dict:
    """With an empty file for every image, in MIMIC's folders, so that listing them is timed too."""
    studies = layouts.invent(171_000, seed=0)
    facts = pd.concat([studies, studies.assign(view="LATERAL")], ignore_index=True)[:MIMIC_IMAGES].copy()
    layouts.write_mimic_tables(folder, facts)
    for file in facts["file"]:
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        (folder / file).touch()
    start = time.perf_counter()
    data, out = DataSettings(format="mimic", root=str(folder)), Location.of(folder / "out")
    cohort = hold_splits(list_cohort(data, out / "work"), data, out).cohort
    return {
        "stage": f"Building the manifest of {len(facts):,} MIMIC images, listing their files included",
        "peer": None,
        "ours_seconds": time.perf_counter() - start,
        "peer_seconds": None,
        "agree": bool(cohort.rows["stamp"].count() == len(studies)),
    }


def measure() -> list[dict]:
    threads = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        with tempfile.TemporaryDirectory() as scratch:
            return [*measure_images(Path(scratch)), measure_manifest(Path(scratch))]
    finally:
        cv2.setNumThreads(threads)
