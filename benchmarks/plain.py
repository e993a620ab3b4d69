"""The peers' side: what a careful user writes with PyTorch and Albumentations."""

import os

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"

import albumentations as A
import cv2
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from benchmarks.opencv_warp import MEAN, STD
from fairscale_ray.cohort.phantom import PhantomSettings, write_phantom
from fairscale_ray.common.storage import Location


def distortions():
    """Albumentations' own forms of the four, over the same ranges."""
    return [
        A.Affine(rotate=(-90, 90), scale=(1, 1.7), keep_ratio=True, p=1),
        A.Affine(shear={"x": (-45, 45), "y": (0, 0)}, p=1),
        A.Affine(scale=(0.4, 1), keep_ratio=True, p=1),
        A.OpticalDistortion((0.4, 0.4), mode="fisheye", p=1),
    ]


def transform(*steps):
    return A.Compose([*steps, A.Normalize((MEAN,), (STD,))])


class Images(Dataset):
    """`source` holds file names or pixels. An item is a stack with one view per transform."""

    def __init__(self, source, size, transforms):
        self.source, self.size, self.transforms = source, size, transforms

    def __len__(self):
        return len(self.source)

    def __getitem__(self, index):
        image = self.source[index]
        if isinstance(image, str):
            image = cv2.imread(image, cv2.IMREAD_GRAYSCALE)
            image = cv2.resize(image, (self.size, self.size), interpolation=cv2.INTER_AREA)
        views = [each(image=np.asarray(image))["image"] for each in self.transforms]
        return torch.from_numpy(np.stack(views)), index


def loader(source, size, transforms, batch_size=32, shuffle=False, workers=0):
    images = Images(source, size, transforms)
    forked = {
        "multiprocessing_context": "fork",
        "persistent_workers": True,
    }  # the default would copy the images
    return DataLoader(images, batch_size, shuffle, num_workers=workers, **forked if workers else {})


def train_epoch(network, optimizer, batches, labels):
    network.train()
    for images, index in batches:
        loss = torch.nn.functional.binary_cross_entropy_with_logits(network(images), labels[index])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


def phantom_study(folder, file_size, size, **patients):
    """A study over PNG files that are larger than the network's input, as real ones are."""
    root = write_phantom(PhantomSettings(seed=77, **patients), file_size, Location.of(folder))
    data = {"root": str(root), "labels": ["Opacity", "Nodule"], "attributes": ["sex"], "image_size": size}
    return {"data": data | {"equalize": False}}
