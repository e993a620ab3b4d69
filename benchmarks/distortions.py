"""Distortions and normalisation on one core."""

import os

import cv2
import kornia.geometry.transform as kornia
import numpy as np
import torch

from benchmarks import plain
from benchmarks.opencv_warp import affine_matrices, fisheye_maps, with_opencv
from benchmarks.timing import row, seconds
from fairscale_ray.cohort.phantom import draw_brain, draw_chest
from fairscale_ray.feed.pipeline import DaliPipeline
from fairscale_ray.models.backbones.base import IMAGENET
from fairscale_ray.models.devices import tune_device
from fairscale_warp import KINDS, ColourJitter, Distortions

CPU, BATCH = torch.device("cpu"), 32


def with_kornia(images, coefficients):
    size, curved = images.shape[1], coefficients[:, 20] != 0
    pixels = torch.from_numpy(images)[:, None].float()
    forward = np.array(
        [cv2.invertAffineTransform(matrix) for matrix in affine_matrices(coefficients[~curved])]
    )
    pixels[~curved] = kornia.warp_affine(pixels[~curved], torch.from_numpy(forward), (size, size))
    maps = torch.from_numpy(np.array([fisheye_maps(c, size) for c in coefficients[curved]]))
    pixels[curved] = kornia.remap(pixels[curved], maps[:, 0], maps[:, 1], align_corners=True)
    return pixels.div_(255 * plain.STD).sub_(plain.MEAN / plain.STD)[:, 0].numpy()


def dalis_own_warp():
    from nvidia.dali import Pipeline, fn

    with Pipeline(BATCH, 1, None, prefetch_queue_depth=1) as graph:
        warped = fn.warp_affine(
            fn.external_source(name="images", layout="HWC"), fn.external_source(name="matrices"), fill_value=0
        )
        graph.set_outputs(fn.crop_mirror_normalize(warped, mean=plain.MEAN * 255, std=plain.STD * 255))

    def run(images, coefficients):
        matrices = affine_matrices(coefficients)
        matrices[:, :, 2] += 0.5 - matrices[:, :, :2].sum(2) / 2  # DALI puts a pixel's centre at one half
        return torch.from_dlpack(graph.run(images=images[..., None], matrices=matrices)[0].as_tensor())[
            :, 0
        ].numpy()

    return run


def drawn(images, distortions, batches, shape=None):
    draws = distortions.draw(np.arange(len(images) * batches), shape or images.shape[-2:], 0, 0)
    return ((images, coefficients) for coefficients in np.split(draws, batches))


def streaming_seconds(feed, *given):
    """Building the pipeline is included, as it is in each epoch."""
    return seconds(lambda: sum(1 for _ in feed.stream(drawn(*given))), 5)


def pictures(size):
    images = np.stack([draw_chest(size, [seed], seed % 2)[0] for seed in range(BATCH)])
    batches, feed, keys = max(8, 2**22 // size**2), DaliPipeline(CPU, plain.MEAN, plain.STD), np.arange(BATCH)

    def each_batch(warp, kinds=KINDS):
        for batch in drawn(images, Distortions(kinds), batches):
            warp(*batch)

    ours = streaming_seconds(feed, images, Distortions(KINDS), batches)
    stage, count = f"2D distortions through DALI, {size} px", BATCH * batches
    compose = plain.transform(plain.A.OneOf(plain.distortions(), p=1))
    theirs = seconds(
        lambda: each_batch(lambda *_: np.stack([compose(image=image)["image"] for image in images]))
    )
    yield row(stage, "Albumentations", ours, theirs, "its own geometry", count)
    for name, warp, kinds in [
        ("an OpenCV loop", with_opencv, KINDS),
        ("Kornia", with_kornia, KINDS),
        ("DALI's `warp_affine` (it has no fisheye)", dalis_own_warp(), KINDS[:3]),
    ]:
        coefficients = Distortions(kinds).draw(keys, (size, size), 0, 0)
        agree = bool(
            np.abs(warp(images, coefficients) - feed(images, coefficients)[:, 0].numpy()).mean() < 0.02
        )
        yield row(
            stage, name, ours, seconds(lambda warp=warp, kinds=kinds: each_batch(warp, kinds)), agree, count
        )


def colours(size):
    """The peer is our own grey, so three times its cost is a ratio of 0.33."""
    images = np.random.default_rng(0).integers(0, 256, (BATCH, 3, size, size), np.uint8)

    def timed(feed, batch, distortions):
        return streaming_seconds(feed, batch, distortions, 16)

    grey = timed(DaliPipeline(CPU, plain.MEAN, plain.STD), images[:, 0].copy(), Distortions(KINDS))
    for name, jitter in (("Colour", None), ("Colour with its jitter", ColourJitter(0.2, 0.2, 0.2, 0.02))):
        ours = timed(DaliPipeline(CPU, *IMAGENET), images, Distortions(KINDS, colour=jitter))
        yield row(f"{name} through DALI, {size} px", "our own grey", ours, grey, None, 16 * BATCH)


def volumes():
    import SimpleITK
    import torchio
    from monai.transforms import RandAffine

    SimpleITK.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    brains = np.stack([draw_brain(96, [seed])[0] for seed in range(8)])
    ours = (
        streaming_seconds(DaliPipeline(CPU, plain.MEAN, plain.STD), brains, Distortions(KINDS), 8, (96,) * 3)
        / 8
    )
    ranges = {"rotate_range": (0.17, 0.09, 0.09), "shear_range": (0.5,) * 3, "scale_range": (0.2,) * 3}
    peers = {
        "MONAI's `RandAffine`": RandAffine(
            1, **ranges, spatial_size=(96,) * 3, cache_grid=True, padding_mode="zeros"
        ),
        "TorchIO's `RandomAffine`": torchio.RandomAffine(0.2, 10, default_pad_value=0),
    }
    for name, peer in peers.items():
        theirs = seconds(
            lambda peer=peer: [peer(torch.from_numpy(brain)[None].float()) for brain in brains], 2
        )
        yield row("3D distortions through DALI, 96³", name, ours, theirs, "its own geometry", len(brains))


def measure():
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # which the feed's threads inherit
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    tune_device(CPU)  # the allocator's settings, for the peers too
    for size in (128, 224, 512):
        yield from pictures(size)
        yield from colours(size)
    yield from volumes()
