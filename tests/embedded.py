"""A cohort of features alone, in which the group is visible and, by default, predicts the first label."""

from pathlib import Path

import numpy as np
import pandas as pd


def draw(patients=1500, width=12, strength=0.5, seed=0):
    """Its manifest and features. Feature 0 carries `Opacity`, 1 `Nodule`, 2 sex and 3 age."""
    random = np.random.default_rng(seed)
    patient = np.repeat(np.arange(patients), random.integers(1, 3, patients))
    male, age = (random.random(patients) < 0.5)[patient], random.integers(20, 80, patients)[patient]
    opacity = random.random(len(patient)) < 0.4 + strength * (male - 0.5)
    nodule = random.random(len(patient)) < 0.3
    features = random.normal(size=(len(patient), width))
    features[:, :4] += np.column_stack([1.5 * opacity, 1.5 * nodule, 4 * male, age / 8])
    manifest = {
        "path": [f"scans/{row}.png" for row in range(len(patient))],
        "patient": [f"P{each}" for each in patient],
        "sex": np.where(male, "Male", "Female"),
        "age": age,
        "Opacity": opacity.astype(int),
        "Nodule": nodule.astype(int),
    }
    return pd.DataFrame(manifest), features.astype(np.float32)


def study(folder, **options):
    (root := Path(folder, "data")).mkdir(parents=True, exist_ok=True)
    manifest, features = draw(**options)
    manifest.to_csv(root / "manifest.csv", index=False)
    np.save(root / "features.npy", features)
    data = {"root": str(root), "features": "features.npy", "labels": ["Opacity", "Nodule"]}
    return {
        "data": data | {"attributes": ["sex", "age:50"], "split": {"test": 0.4}},
        "audit": {"resamples": 100},
        "tracking": {"models": False},
    }
