"""Where a network looks: Grad-CAM and Captum's integrated gradients."""

import numpy as np
from captum.attr import IntegratedGradients
from torch import Tensor

from fairscale_ray.common.task import Task
from fairscale_ray.feed.pipeline import DirectPipeline
from fairscale_ray.inference.explanation import KINDS
from fairscale_ray.inference.grad_cam import grad_cam
from fairscale_ray.models.card import ModelCard
from fairscale_ray.models.network import Network
from fairscale_warp import identity

STEPS = 24
PIXELS_PER_PASS = 2**19


def saliency_maps(
    network: Network, card: ModelCard, pixels: np.ndarray, outputs: np.ndarray
) -> dict[str, np.ndarray]:
    """For each image and its chosen output, maps of the image's shape. Integrated gradients start from black and
    are signed, in logits per pixel; Grad-CAM is not negative, and is left out if the network has no feature map."""
    device = next(network.parameters()).device
    prepare, unwarped = DirectPipeline(device, card.mean, card.std), identity(len(pixels))
    inputs, black = prepare(pixels, unwarped), prepare(np.zeros_like(pixels), unwarped)

    def logits(images: Tensor) -> Tensor:
        values = network(images)[0]
        # Under a softmax only a logit's lead over the others means anything.
        return values - values.mean(1, keepdim=True) if card.task is Task.EXCLUSIVE else values

    target = outputs.tolist()
    cam = grad_cam(network.eval().backbone, logits, inputs.requires_grad_(), target)
    at_once = max(len(pixels), PIXELS_PER_PASS // pixels[0].size)
    gradients = IntegratedGradients(logits).attribute(
        inputs, black, target, n_steps=STEPS, internal_batch_size=at_once
    )
    return {
        kind: found.sum(1).detach().float().cpu().numpy()
        for kind, found in zip(KINDS, (cam, gradients), strict=True)
        if found is not None
    }
