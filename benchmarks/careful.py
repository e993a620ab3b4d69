"""A careful user's script for a study: python -m benchmarks.careful STUDY OUT.csv careful|float32

It decodes each image once, keeps them in memory and trains no network twice. `careful` adds channels-last, bf16 where
the CPU has it, and a trial on each core. It gives point estimates, where we add intervals, a report and MLflow.
"""

import copy
import multiprocessing
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import timm
import torch
import yaml
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch.nn.functional import binary_cross_entropy_with_logits

from benchmarks.opencv_warp import TABLE, with_opencv
from fairscale_warp import KINDS, Distortions

AFTER_TRAINING = ("dfr", "group-threshold")


def decoded(paths, size):
    def read(path):
        return cv2.resize(cv2.imread(path, cv2.IMREAD_GRAYSCALE), (size, size), interpolation=cv2.INTER_AREA)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return np.stack(list(pool.map(read, paths)))


def autocast(careful):
    return torch.autocast("cpu", enabled=careful and bool(torch.cpu.get_capabilities().get("avx512_bf16")))


class Study:
    def __init__(self, file, careful):
        self.settings, self.careful = yaml.safe_load(Path(file).read_text()), careful
        data = self.settings["data"]
        table = pd.read_csv(f"{data['root']}/manifest.csv")
        self.pixels = decoded(table["path"], data["image_size"])
        self.labels, self.group = table[data["labels"]].to_numpy(np.float32), table[data["attributes"][0]]
        self.train, self.validation, self.test = (
            np.flatnonzero(table["split"] == split) for split in ("train", "validation", "test")
        )
        trained = pd.DataFrame(self.labels).where(table["split"] == "train", axis=0)
        within, overall = trained.groupby(self.group).transform("mean").to_numpy(), trained.mean().to_numpy()
        self.weights = np.where(self.labels, overall / within, (1 - overall) / (1 - within)).astype(
            np.float32
        )
        self.offsets = np.log(within / (1 - within) * (1 - overall) / overall).astype(np.float32)

    def loss(self, method, logits, rows):
        weights = torch.from_numpy(self.weights[rows]) if method == "reweigh" else None
        offsets = torch.from_numpy(self.offsets[rows]) if method == "prior-offset" else 0
        return binary_cross_entropy_with_logits(
            logits + offsets, torch.from_numpy(self.labels[rows]), weights
        )

    @torch.no_grad()
    def outputs(self, network, rows):
        """Features and logits."""
        network.eval()
        with autocast(self.careful):
            batches = (
                torch.from_numpy(TABLE[self.pixels[part]])[:, None] for part in torch.tensor(rows).split(32)
            )
            features = torch.cat(
                [network.forward_head(network.forward_features(each), True) for each in batches]
            )
        return features.float(), network.fc(features.float())

    def fit(self, method, seed, rate):
        torch.manual_seed(seed)
        network = timm.create_model(
            self.settings["model"]["name"], True, in_chans=1, num_classes=self.labels.shape[1]
        )
        network.to(memory_format=torch.channels_last if self.careful else torch.contiguous_format)
        epochs, random = self.settings["train"]["epochs"], np.random.default_rng(seed)
        optimizer = torch.optim.AdamW(network.parameters(), fused=True)
        steps = epochs * -(-len(self.train) // 32)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, steps, cycle_momentum=False)
        losses = []
        for epoch in range(epochs):
            network.train()
            for rows in np.split(random.permutation(self.train), range(32, len(self.train), 32)):
                if method == "augment":
                    draws = Distortions(KINDS).draw(rows, self.pixels.shape[1:], seed, epoch)
                    images = with_opencv(self.pixels[rows], draws)
                else:
                    images = TABLE[self.pixels[rows]]
                with autocast(self.careful):
                    logits = network(torch.from_numpy(images)[:, None])
                optimizer.zero_grad()
                self.loss(method, logits.float(), rows).backward()
                optimizer.step()
                schedule.step()
            losses.append(
                float(self.loss(method, self.outputs(network, self.validation)[1], self.validation))
            )
            if losses[-1] == min(losses):
                best = copy.deepcopy(network.state_dict())
            elif epoch - np.argmin(losses) >= 4:  # our own default patience
                break
        network.load_state_dict(best)
        return network

    def refitted(self, network, *features):
        trained, rows = self.outputs(network, self.train)[0].numpy(), self.train
        heads = [
            make_pipeline(StandardScaler(), LogisticRegression(alpha=0.01 * len(rows), max_iter=500)).fit(
                trained, labels, logisticregression__sample_weight=weights
            )
            for labels, weights in zip(self.labels[rows].T, self.weights[rows].T, strict=True)
        ]
        return [np.column_stack([head.decision_function(each) for head in heads]) for each in features]

    def measures(self, method, tuning, scores):
        """The gap is the first label's, at a TPR of 0.7 on validation."""
        ill = pd.Series(tuning[:, 0], self.group[self.validation])[self.labels[self.validation, 0] == 1]
        groups = self.group[self.test].to_numpy()
        cuts = (
            ill.groupby(level=0).quantile(0.3)[groups] if method == "group-threshold" else ill.quantile(0.3)
        )
        called = pd.Series(scores[:, 0] >= np.asarray(cuts), groups)[self.labels[self.test, 0] == 1]
        return {
            "method": method,
            "validation": roc_auc_score(self.labels[self.validation], tuning),
            "auroc": roc_auc_score(self.labels[self.test], scores),
            "gap": np.ptp(called.groupby(level=0).mean()),
        }

    def trials(self):
        for arm in self.settings["methods"]:
            method, rates = (
                (arm, [1e-3]) if isinstance(arm, str) else (arm["method"], *arm["search"].values())
            )
            if method not in AFTER_TRAINING:
                yield from ((method, seed, rate) for seed in self.settings["seeds"] for rate in rates)


def run_trial(method, seed, rate):
    network = study.fit(method, seed, rate)
    features, logits = zip(
        *(study.outputs(network, rows) for rows in (study.validation, study.test)), strict=True
    )
    arms = {method: [each.numpy() for each in logits]}
    if method == "baseline" and "group-threshold" in study.settings["methods"]:
        arms["group-threshold"] = arms[method]
    if method == "baseline" and "dfr" in study.settings["methods"]:
        arms["dfr"] = study.refitted(network, *(each.numpy() for each in features))
    return [study.measures(name, *scores) | {"seed": seed, "rate": rate} for name, scores in arms.items()]


if __name__ == "__main__":
    file, out, kind = sys.argv[1:]
    study = Study(file, kind == "careful")
    if study.careful:
        with multiprocessing.get_context("fork").Pool(
            initializer=torch.set_num_threads, initargs=[1]
        ) as pool:
            results = pool.starmap(run_trial, study.trials(), chunksize=1)
    else:
        results = [run_trial(*trial) for trial in study.trials()]
    pd.DataFrame([record for records in results for record in records]).to_csv(out, index=False)
