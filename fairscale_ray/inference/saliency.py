"""Where a network looks: Grad-CAM and Captum's integrated gradients."""

import numpy as np
import torch
from captum.attr import IntegratedGradients
from torch import Tensor

from fairscale_ray.common.task import Task
from fairscale_ray.inference.explanation import KINDS
from fairscale_ray.inference.grad_cam import grad_cam
from fairscale_ray.models.card import ModelCard
from fairscale_ray.models.network import Network
from fairscale_warp import identity, warp

STEPS = 24
PIXELS_PER_PASS = 2**19


def saliency_maps(
    network: Network, card: ModelCard, pixels: np.ndarray, outputs: np.ndarray
) -> dict[str, np.ndarray]:
    """For each image and its chosen output, maps of the image's shape. Integrated gradients start from black and
    are signed, in logits per pixel; Grad-CAM is not negative, and is left out if the network has no feature map."""
    device = next(network.parameters()).device
    inputs = torch.from_numpy(warp(pixels, identity(len(pixels)), card.mean, card.std))[:, None].to(device)

    def logits(images: Tensor) -> Tensor:
        values = network(images)[0]
        # Under a softmax only a logit's lead over the others means anything.
        return values - values.mean(1, keepdim=True) if card.task is Task.EXCLUSIVE else values

    target = outputs.tolist()
    cam = grad_cam(network.eval().backbone, logits, inputs.requires_grad_(), target)
    at_once = max(len(pixels), PIXELS_PER_PASS // pixels[0].size)
    gradients = IntegratedGradients(logits).attribute(
        inputs, -card.mean / card.std, target, n_steps=STEPS, internal_batch_size=at_once
    )
    return {
        kind: found[:, 0].detach().float().cpu().numpy()
        for kind, found in zip(KINDS, (cam, gradients), strict=True)
        if found is not None
    }
