"""`predict`, and embedding by a frozen encoder, beside a script and ONNX Runtime: python -m benchmarks.scoring NIH

Each side is a whole command, from image files to a file of results.
"""

import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.shell import run, timed
from benchmarks.timing import row, show

SIZE, BATCH = 224, 10
NETWORKS = {"resnet18": 2000, "vit_small_patch14_dinov2": 500}  # and how many images each gets


def batches(table):
    """Decoded while the network runs."""
    import cv2

    from benchmarks.opencv_warp import TABLE

    def read(paths):
        images = (cv2.imread(path, cv2.IMREAD_GRAYSCALE) for path in paths)
        return TABLE[
            np.stack([cv2.resize(each, (SIZE, SIZE), interpolation=cv2.INTER_AREA) for each in images])
        ]

    paths = [line.split(",")[0] for line in Path(table).read_text().splitlines()[1:]]
    with ThreadPoolExecutor(1) as pool:
        for images in pool.map(read, (paths[at : at + BATCH] for at in range(0, len(paths), BATCH))):
            yield images[:, None]


def backbone(name):
    import timm

    options = {"img_size": SIZE} if name.startswith("vit") else {}
    return timm.create_model(name, True, in_chans=1, num_classes=0, **options).eval()


def peer(kind, name, table, out):
    if kind == "onnxruntime":
        import onnxruntime

        session = onnxruntime.InferenceSession(Path(table).with_name(f"{name}.onnx"))
        np.save(out, np.concatenate([session.run(None, {"images": each})[0] for each in batches(table)]))
        return
    import torch

    network, careful = backbone(name), kind == "careful"
    network.to(memory_format=torch.channels_last if careful else torch.contiguous_format)
    bf16 = careful and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    with torch.inference_mode(), torch.autocast("cpu", enabled=bf16):
        np.save(out, torch.cat([network(torch.from_numpy(each)) for each in batches(table)]).float().numpy())


def measure(nih, repeats):
    import pandas as pd
    import torch

    files = sorted(str(file) for file in nih.rglob("*") if file.suffix in (".png", ".jpg"))
    for name, count in NETWORKS.items():
        with tempfile.TemporaryDirectory() as scratch:
            folder, random = Path(scratch), np.random.default_rng(0)
            columns = {"path": files[:count], "patient": range(count), "ill": random.integers(2, size=count)}
            pd.DataFrame(columns).assign(sex=random.choice(["F", "M"], count)).to_csv(
                table := folder / "manifest.csv", index=False
            )
            example = torch.zeros(BATCH, 1, SIZE, SIZE)
            torch.onnx.export(
                backbone(name), example, folder / f"{name}.onnx", input_names=["images"], verbose=False
            )
            data = {
                "root": scratch,
                "labels": ["ill"],
                "attributes": ["sex"],
                "image_size": SIZE,
                "equalize": False,
            }
            study = {"data": data, "model": {"name": name, "frozen": True}}
            times = {kind: [] for kind in ("run", "predict", "careful", "onnxruntime", "float32")}
            for repeat in range(repeats):
                times["run"].append(run(study, out := folder / f"out-{repeat}")[0])
                model = out / "models/baseline/seed-0"
                times["predict"].append(
                    timed("fairscale_ray", "predict", model, table, "--out", out / "s.csv")[0]
                )
                for kind in list(times)[2:]:
                    times[kind].append(
                        timed(__spec__.name, "peer", kind, name, table, folder / "features.npy")[0]
                    )
        ours = {"run": "A study on its features, with the report", "predict": "`predict`"}
        for command, title in ours.items():
            for kind in list(times)[2:]:
                stage = f"{title}, {name}, {count:,} images on {os.cpu_count()} cores"
                yield row(stage, kind, median(times[command]), median(times[kind]))


if __name__ == "__main__":
    first, *rest = sys.argv[1:]
    if first == "peer":
        peer(*rest)
    else:
        show(measure(Path(first).resolve(), int(*rest or [3])))
