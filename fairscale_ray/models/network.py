"""A backbone, optional hidden layers and a linear head. Needs only torch."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn


class Pass(NamedTuple):
    logits: Tensor
    penalty: Tensor
    """Of the hidden layers."""
    features: Tensor
    """What the head saw."""


class GroupShift(nn.Module):
    """Guesses the group from the features, and gives each label's logit that group's shift."""

    def __init__(self, guess: nn.Linear, shifts: Tensor) -> None:
        """`shifts` is (groups, labels)."""
        super().__init__()
        self.guess, self.shifts = guess, nn.Buffer(shifts)

    def forward(self, features: Tensor) -> Tensor:
        return self.guess(features).softmax(-1) @ self.shifts


class Network(nn.Module):
    def __init__(
        self,
        backbone: nn.Module,
        width: int,
        outputs: int,
        hidden: Sequence[int] = (),
        dropout: float = 0.0,
        penalties: tuple[float, float, float] = (0.0, 0.0, 0.0),
        frozen: bool = False,
    ) -> None:
        """`penalties` are L1 and L2 on the hidden layers' weights, and L2 on their outputs."""
        super().__init__()
        self.backbone, self.frozen, self.penalties = backbone.requires_grad_(not frozen), frozen, penalties
        widths = [width, *hidden]
        self.hidden = nn.ModuleList(map(nn.Linear, widths, hidden))
        self.dropout, self.head = nn.Dropout(dropout), nn.Linear(widths[-1], outputs)
        self.shifts = nn.ModuleList()  # of GroupShift, added after training

    def train(self, mode: bool = True) -> "Network":
        super().train(mode)
        self.backbone.train(mode and not self.frozen)
        return self

    @property
    def has_batch_norm(self) -> bool:
        """That it trains."""
        kinds = nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d
        return not self.frozen and any(isinstance(layer, kinds) for layer in self.backbone.modules())

    @property
    def depends_on_workers(self) -> bool:
        """Batch norm sees one worker's rows, and each worker draws its own dropout."""
        layers = [] if self.frozen else list(self.backbone.modules())
        layers += [self.dropout] if self.hidden else []
        rates = (getattr(layer, name, 0) for layer in layers for name in ("p", "drop_prob", "drop_rate"))
        return self.has_batch_norm or any(isinstance(rate, float) and rate > 0 for rate in rates)

    @property
    def is_reentrant(self) -> bool:
        """Whether threads can share it. A user's own layer may keep something on itself during a pass."""
        libraries = {type(layer).__module__.partition(".")[0] for layer in self.modules()}
        return libraries <= {"torch", "torchvision", "timm", "fairscale_ray"}

    def embed(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """What the head sees, and the hidden layers' penalty."""
        features = self.backbone(images)
        (l1, l2, activity), penalty = self.penalties, features.new_zeros((), dtype=torch.float32)
        for layer in self.hidden:
            features = layer(features).relu()
            if self.training and any(self.penalties):
                weight = layer.get_parameter("weight")
                penalty = penalty + l1 * weight.abs().sum() + l2 * weight.square().sum()
                penalty = penalty + activity * features.float().square().sum(1).mean()
            features = self.dropout(features)
        return features.float(), penalty

    def classify(self, features: Tensor) -> Tensor:
        # In bf16 a logit has 8 bits, which would tie scores and blur thresholds.
        with torch.autocast(features.device.type, enabled=False):
            return sum((shift(features) for shift in self.shifts), self.head(features))

    def forward(self, images: Tensor) -> Pass:
        features, penalty = self.embed(images)
        return Pass(self.classify(features), penalty, features)
