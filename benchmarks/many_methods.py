"""10 methods × 5 seeds against one, from cached features to the report: python -m benchmarks.many_methods NIH FOLDER"""

import sys
import tempfile
from pathlib import Path

import yaml

from benchmarks.nih_tasks import features_of
from benchmarks.shell import run
from fairscale_ray.study.loading import recipe_path

METHODS = [
    "baseline", "reweigh", "prior-offset", "resample", "groupdro", "adversarial", "dfr", "leace", "jtt", "recommended",
]  # fmt: skip


def main(nih, encoded):
    study = yaml.safe_load(recipe_path("nih-view").read_text())
    features = features_of(Path(nih).resolve(), Path(encoded).resolve())
    study["data"] |= {"root": str(Path(nih).resolve()), "features": str(features), "split": {}}
    del study["model"], study["data"]["image_size"]
    with tempfile.TemporaryDirectory() as folder:
        one, _ = run(study | {"methods": METHODS[:1], "seeds": [0]}, f"{folder}/one")
        many, memory = run(study | {"methods": METHODS, "seeds": list(range(5))}, f"{folder}/many")
        size = sum(
            file.stat().st_size for file in Path(folder, "many", "models").rglob("*") if file.is_file()
        )
    print(f"One: {one:.0f} s. Fifty: {many:.0f} s, {many / one:.2f}x")
    print(f"{memory:.1f} GB of memory, {size / 1e6:.0f} MB of models")


if __name__ == "__main__":
    main(*sys.argv[1:])
