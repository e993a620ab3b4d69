"""An encoder of your own. In a study: `plugins: [own_encoder.py]` and `model: {name: two-layers}`."""

from torch import Tensor, nn

import fairscale_ray


@fairscale_ray.encoder("two-layers")
class TwoLayers(nn.Module):
    mean, std = (0.5, 0.5, 0.5), (0.25, 0.25, 0.25)  # an entry for each channel that it takes

    def __init__(self) -> None:
        super().__init__()
        self.first, self.second = nn.Conv2d(3, 16, 3, 2), nn.Conv2d(16, 32, 3, 2)

    def forward(self, images: Tensor) -> Tensor:
        return self.second(self.first(images).relu()).relu()  # a feature map is averaged
