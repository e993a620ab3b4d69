"""Small colour pictures whose class lies in their hue alone, with a table as a public dataset would have it."""

import numpy as np
import pandas as pd
from PIL import Image

# Of equal brightness, so that they are alike in grey.
HUES = {"bcc": (160, 100, 100), "mel": (100, 131, 98), "nevus": (110, 112, 170)}


def write_photographs(root, count=360, size=24, seed=0):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "img_id": [f"IMG{seed}_{number:04}" for number in range(count)],
            "patient_id": [f"PATIENT{seed}_{number // 2:04}" for number in range(count)],
            "gender": random.choice(["FEMALE", "MALE"], count // 2).repeat(2),
            "dx": random.choice(list(HUES), count),
        }
    )
    for at, row in enumerate(table.itertuples()):
        pixels = random.normal(118, 12, (size, size, 1)).repeat(3, 2)
        pixels[4:-4, 4:-4] += np.subtract(HUES[row.dx], 118) + random.normal(0, 14, 3)
        file = root / f"part_{at % 2}" / f"{row.img_id}.png"
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file)
    table.to_csv(root / "metadata.csv", index=False)
    return table


def study(root, **settings):
    data = {
        "root": str(root),
        "tables": {"manifest": "metadata.csv"},
        "columns": {"path": "img_id", "patient": "patient_id", "sex": "gender"},
        "labels": ["dx"],
        "attributes": ["sex"],
        "image_size": 24,
    }
    train = {"epochs": 6, "batch_size": 32, "learning_rate": 0.01}
    return {"data": data, "model": {"name": "small"}, "train": train, "audit": {"resamples": 100}} | settings
