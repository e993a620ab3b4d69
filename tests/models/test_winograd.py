"""The quick convolution, against torch's own in float64."""

import copy

import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from fairscale_ray.models import winograd

CPU = torch.device("cpu")


def results(layer, images):
    with winograd.fast_convolutions(CPU, bf16=False):
        output = layer(images.requires_grad_())
    weights = torch.linspace(-1, 2, output.numel()).sin().view(output.shape).to(output.dtype)
    return output, *torch.autograd.grad(output, [images, *layer.parameters()], weights)


def assert_alike(layer, images):
    """Says whether the quick one ran."""
    found, expected = results(layer, images), results(copy.deepcopy(layer).double(), images.detach().double())
    for ours, exact in zip(found, expected, strict=True):
        assert ours.shape == exact.shape and (ours - exact).abs().max() <= 1e-4 * exact.abs().max()
    return "Convolution" not in found[0].grad_fn.name().removeprefix("_Convolution")


@given(
    st.integers(1, 3),
    st.integers(4, 19),
    st.integers(4, 19),
    st.integers(64, 75),
    st.booleans(),
    st.booleans(),
)
def test_values_and_gradients_at_any_size_and_layout(count, height, width, channels, bias, channels_last):
    torch.manual_seed(0)
    layout = torch.channels_last if channels_last else torch.contiguous_format
    layer = nn.Conv2d(channels, 139 - channels, 3, padding=1, bias=bias).to(memory_format=layout)
    assert assert_alike(layer, torch.randn(count, channels, height, width).contiguous(memory_format=layout))


def test_a_large_batch_goes_in_parts(monkeypatch):
    monkeypatch.setattr(winograd, "MOST_VALUES", 2 * 64 * 8 * 8)
    assert assert_alike(nn.Conv2d(64, 64, 3, padding=1), torch.randn(5, 64, 8, 8))


@pytest.mark.parametrize(
    "options",
    [{"stride": 2}, {"padding": 0}, {"dilation": 2}, {"groups": 2}, {"padding_mode": "reflect"}],
    ids=str,
)
def test_other_layers_are_left_to_torch(options):
    assert not assert_alike(nn.Conv2d(128, 128, 3, **{"padding": 1} | options), torch.randn(2, 128, 8, 8))


@torch.no_grad()
def test_errors_do_not_pile_up_through_a_network():
    torch.manual_seed(0)
    network, images = timm.create_model("resnet18", zero_init_last=False).eval(), torch.randn(2, 3, 128, 128)
    with winograd.fast_convolutions(CPU, bf16=False):
        found = network(images)
    expected = network(images)
    assert 0 < (found - expected).abs().max() < 1e-4 * expected.std()


@torch.no_grad()
def test_filters_are_kept_for_parameters_but_not_for_weights_that_a_layer_computes():
    torch.manual_seed(0)
    plain = [nn.Conv2d(64, 64, 3, padding=1) for _ in range(2)]
    network, kept = nn.Sequential(*plain, timm.layers.StdConv2d(64, 64, 3)), {}
    for images in torch.randn(3, 2, 64, 9, 9):
        with winograd.fast_convolutions(CPU, False, kept):
            found = network(images)
        expected = network(images)
        assert 0 < (found - expected).abs().max() < 1e-4 * expected.abs().max()
    assert set(kept) == {layer.weight for layer in plain}
