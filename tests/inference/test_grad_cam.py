"""Grad-CAM finds a planted square, whatever the layout of the network's feature maps."""

import cv2
import numpy as np
import pytest
import timm
import torch
from captum.attr import LayerGradCam
from torch import nn
from torchvision.models import SwinTransformer, VisionTransformer

from fairscale_ray import explain
from fairscale_ray.inference.saliency import saliency_maps
from fairscale_ray.models.wrapping import wrap

SIDE, SQUARE = 64, 16


class LinearPatches(nn.Module):
    """A transformer with no convolution and no class token."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Linear(3 * 64, 32)
        self.block = nn.TransformerEncoderLayer(32, 2, 64, batch_first=True, norm_first=True)

    def forward(self, images):
        return self.block(self.embed(nn.functional.unfold(images, 8, stride=8).mT)).mean(1)


def headless(network, head):
    network.set_submodule(head, nn.Identity())
    return network


def vit(shape, **options):
    return timm.create_model("test_vit", num_classes=0, img_size=shape, patch_size=8, depth=2, **options)


SWIN = {"embed_dim": 24, "depths": [2, 2], "num_heads": [2, 2]}
BACKBONES = {
    "class token": vit,
    "registers": lambda shape: vit(shape, reg_tokens=4),
    "averaged tokens": lambda shape: vit(shape, global_pool="avg"),
    "attention pool": lambda shape: vit(shape, global_pool="map"),
    "timm's Swin": lambda shape: timm.models.SwinTransformer(shape, num_classes=0, window_size=4, **SWIN),
    "torchvision's Swin": lambda _: headless(SwinTransformer([4, 4], window_size=[4, 4], **SWIN), "head"),
    "torchvision's ViT": lambda _: headless(VisionTransformer(SIDE, 8, 2, 2, 32, 64), "heads"),
    "linear patches": lambda _: LinearPatches(),
}


def planted(count, shape):
    """Noise, and the same with a bright square in a random place."""
    random, squares = np.random.default_rng(0), np.zeros((count, *shape), bool)
    corners = 8 * random.integers(0, (np.array(shape) - SQUARE) // 8, (count, 2))  # on whole patches
    for square, (top, left) in zip(squares, corners, strict=True):
        square[top : top + SQUARE, left : left + SQUARE] = True
    noise = random.integers(90, 130, squares.shape, np.uint8)
    return noise, np.where(squares, np.uint8(240), noise), squares


def maps_of(classifier, pixels):
    model = wrap(classifier, ["square"], pixels.shape[1:], mean=[0.5] * 3, std=[0.25] * 3)
    return saliency_maps(model.networks[0], model.card, pixels, np.zeros(len(pixels), int))


def fed(pixels):
    return (torch.tensor(pixels)[:, None].expand(-1, 3, -1, -1) / 255 - 0.5) / 0.25


@pytest.mark.parametrize("kind", BACKBONES)
def test_the_map_lies_on_the_planted_square(kind):
    torch.manual_seed(0)
    shape = (SIDE, SIDE if kind == "torchvision's ViT" else 96)
    backbone, (plain, marked, squares) = BACKBONES[kind](shape).eval(), planted(8, shape)
    with torch.no_grad():
        direction = (backbone(fed(marked)) - backbone(fed(plain))).mean(0)
        head = nn.Linear(len(direction), 1)
        head.weight[0] = direction
    cams = maps_of(nn.Sequential(backbone, head), marked)["Grad-CAM"]
    assert all(square.flat[cam.argmax()] for square, cam in zip(squares, cams, strict=True))
    assert cams[squares].sum() / cams.sum() > 4 * squares.mean()


def test_a_cnns_map_is_captums():
    torch.manual_seed(0)
    cnn, pixels = timm.create_model("test_resnet", num_classes=1).eval(), planted(4, (SIDE, 96))[1]
    cnn.fc.weight.data.abs_()
    coarse = LayerGradCam(cnn, cnn.layer4).attribute(fed(pixels), 0, relu_attributions=True)
    expected = nn.functional.interpolate(coarse, (SIDE, 96), mode="bilinear")[:, 0].detach().numpy()
    assert expected.any()
    np.testing.assert_allclose(maps_of(cnn, pixels)["Grad-CAM"], expected, atol=1e-4 * expected.max())


def test_a_network_with_no_feature_map_gets_no_grad_cam_and_the_page_says_so(tmp_path):
    (tmp_path / "images").mkdir()
    cv2.imwrite(str(tmp_path / "images/one.png"), planted(1, (SIDE, SIDE))[1][0])
    model = wrap(nn.Sequential(nn.Flatten(), nn.Linear(3 * SIDE**2, 1)), ["square"], (SIDE, SIDE))
    explanation = explain(model, tmp_path / "images", tmp_path / "out", quiet=True, one_row_per_patient=True)
    assert list(explanation.summary["map"]) == ["integrated gradients"]
    assert "no Grad-CAM for your model" in (tmp_path / "out/explain.html").read_text()
