"""Where a network looks: Grad-CAM and integrated gradients, through Captum."""

from math import prod

import numpy as np
import torch
from captum.attr import IntegratedGradients, LayerGradCam
from torch import Tensor, nn

from fairscale_ray.kernels import identity, warp
from fairscale_ray.training.card import ModelCard
from fairscale_ray.training.network import Network

KINDS = ("Grad-CAM", "integrated gradients")
STEPS = 24
PIXELS_PER_PASS = 2**19


def _last_feature_map(network: Network, inputs: Tensor) -> nn.Module:
    spatial: list[nn.Module] = []

    def note(module: nn.Module, _: object, output: object) -> None:
        if isinstance(output, Tensor) and output.ndim == inputs.ndim and prod(output.shape[2:]) > 1:
            spatial.append(module)

    hooks = [module.register_forward_hook(note) for module in network.backbone.modules()]
    with torch.no_grad():
        network(inputs)
    for hook in hooks:
        hook.remove()
    return spatial[-1]


def saliency_maps(
    network: Network, card: ModelCard, pixels: np.ndarray, outputs: np.ndarray
) -> dict[str, np.ndarray]:
    """For each image and its chosen output, maps of the image's shape. Integrated gradients start from black and
    are signed, in logits per pixel; Grad-CAM is not negative."""
    device = next(network.parameters()).device
    inputs = torch.from_numpy(warp(pixels, identity(len(pixels)), card.mean, card.std))[:, None].to(device)

    def logits(images: Tensor) -> Tensor:
        values = network(images)[0]
        # Under a softmax only a logit's lead over the others means anything.
        return values - values.mean(1, keepdim=True) if card.exclusive else values

    target, layer = outputs.tolist(), _last_feature_map(network.eval(), inputs[:1])
    coarse = LayerGradCam(logits, layer).attribute(inputs.requires_grad_(), target, relu_attributions=True)
    cam = nn.functional.interpolate(
        coarse, pixels.shape[1:], mode="bilinear" if pixels.ndim == 3 else "trilinear"
    )
    at_once = max(len(pixels), PIXELS_PER_PASS // pixels[0].size)
    gradients = IntegratedGradients(logits).attribute(
        inputs, -card.mean / card.std, target, n_steps=STEPS, internal_batch_size=at_once
    )
    return {
        kind: found[:, 0].detach().float().cpu().numpy()
        for kind, found in zip(KINDS, (cam, gradients), strict=True)
    }
