"""The protocol that every method follows. A method overrides only the hooks it needs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, ClassVar, dataclass_transform

import numpy as np
from torch import Tensor, nn

from fairscale_ray.auditing.thresholds import ThresholdRule
from fairscale_ray.common.rows import Rows
from fairscale_ray.imaging.settings import Preprocessing
from fairscale_ray.methods.last_layer import LastLayer
from fairscale_warp import Distortions

DRAWS = 20  # of a sampler, to learn how often it takes each row


@dataclass
class Batch:
    """The whole global batch, the same on every worker, so a method never deals with DDP."""

    labels: Tensor  # (rows, labels); 0 where unknown
    known: Tensor  # (rows, labels)
    groups: dict[str, Tensor]  # per attribute, (rows, groups) membership; all 0 where missing
    gather_features: Callable[[], Tensor]

    @cached_property
    def features(self) -> Tensor:
        """(rows, width): what the head saw, with its gradient. Workers share them only if a method asks."""
        return self.gather_features()

    def cells(self, attribute: str) -> Tensor:
        """(rows, labels, groups, 2): whether a row is a group's negative or positive for a label."""
        classes = self.labels.new_zeros(*self.labels.shape, 2)
        classes[..., 0], classes[..., 1] = self.known - self.labels, self.labels
        return self.groups[attribute][:, None, :, None] * classes[:, :, None, :]

    def contrasts(self, attribute: str) -> Tensor:
        """Shaped like `cells`: weights that give a cell's mean minus the mean of its class; 0 if it is empty."""
        cells = self.cells(attribute)
        return (averaging(cells) - averaging(cells.sum(2, keepdim=True))) * (cells.sum(0) > 0)


@dataclass
class FirstStage:
    """What a network, trained without the methods that have a second stage, makes of its training rows."""

    rows: Rows
    logits: np.ndarray
    gather_features: Callable[[], np.ndarray]

    @cached_property
    def features(self) -> np.ndarray:
        return self.gather_features()


def averaging(membership: Tensor) -> Tensor:
    """Weights over the rows that give each cell's mean, or 0 for an empty cell."""
    return membership / membership.sum(0).clamp(min=1)


class Method(nn.Module):
    """Its dataclass fields are its settings; its parameters and buffers go into checkpoints."""

    after_training: ClassVar[bool] = False  # leaves training alone, so arms with and without it share a model
    # Raise it when a mend changes what the method does, so that its results are redone.
    revision: ClassVar[int] = 0
    pictures_only: ClassVar[bool] = False
    routes: ClassVar[bool] = False  # a network per group of its attributes
    calibrates: ClassVar[bool] = False  # each group of its attributes gets its own calibration
    correction_order: ClassVar[int] = (
        0  # its weights, offsets and repair see what those of a lower order leave
    )
    curve: ClassVar[dict[str, list[float]]] = {}  # a setting, and the values at which the report shows it

    def __post_init__(self) -> None:
        super().__init__()

    def preprocess(self, preprocessing: Preprocessing) -> Preprocessing:
        return preprocessing

    def distort(self, distortions: Distortions) -> Distortions:
        """What training images undergo."""
        return distortions

    def sample(self, rows: Rows, once: np.random.Generator, each_epoch: np.random.Generator) -> np.ndarray:
        """The indices of the rows that make up an epoch; they may repeat."""
        return np.arange(len(rows))

    def exposure(self, rows: Rows) -> np.ndarray | float:
        """The factor by which `sample` or `emphasis` changes how much a row counts, broadcast to (rows, labels)."""
        if not self.overrides("sample"):
            return 1.0
        random = np.random.default_rng(0)
        drawn = np.concatenate([self.sample(rows, random, random) for _ in range(DRAWS)])
        return np.bincount(drawn, minlength=len(rows))[:, None] / DRAWS

    def weights(self, rows: Rows) -> np.ndarray | float:
        """A fixed factor on each row's loss, broadcast to (rows, labels)."""
        return 1.0

    def offsets(self, rows: Rows) -> np.ndarray | float:
        """A fixed amount added to each row's logits inside the loss, broadcast to (rows, labels)."""
        return 0.0

    def second_stage(self, first: FirstStage) -> None:
        """Override to train twice. The first network is trained for the method's `first_epochs`, if it has any."""

    def setup(self, rows: Rows) -> None:
        """Create parameters and buffers, given the training rows."""

    def emphasis(self, losses: Tensor, batch: Batch) -> Tensor | float:
        """A factor on each loss in this step, given the detached (rows, labels) losses."""
        return 1.0

    def penalty(self, logits: Tensor, batch: Batch) -> Tensor | float:
        """A term added to this step's loss. Use masks, not indexing, so that a GPU never waits for the host."""
        return 0.0

    def after_step(self, network: nn.Module) -> None:
        """Follow the weights as they are trained."""

    def after_epoch(self, measures: dict[str, float]) -> None:
        """Hear how the epoch did on validation."""

    def finish(self, network: nn.Module) -> None:
        """Change the network that training keeps, which has its best epoch's weights."""

    def refit(self, head: nn.Linear, features: Callable[[Rows], np.ndarray], rows: Rows) -> None:
        """Change the trained network's last layer in place, given the training rows."""

    def repair(self, layer: LastLayer) -> None:
        """As `refit` and after it, with validation and held-out rows, and a solver for further heads."""

    def views(self, shape: tuple[int, ...]) -> np.ndarray | None:
        """Warp coefficients of the views whose scores are averaged at prediction time."""
        return None

    def group_rule(self, rule: ThresholdRule, overall_tpr: float) -> ThresholdRule:
        """Override to give each group of the method's attributes its own threshold, fitted by the result."""
        return rule

    @classmethod
    def overrides(cls, *hooks: str) -> bool:
        """Any of them."""
        return any(getattr(cls, hook) is not getattr(Method, hook) for hook in hooks)


@dataclass(eq=False, repr=False)
class GroupMethod(Method):
    attributes: tuple[str, ...] = ()  # a study fills in its primary attribute


def distortions_of(methods: Sequence[Method]) -> Distortions:
    return reduce(lambda distortions, method: method.distort(distortions), methods, Distortions())


def sampled(
    methods: Sequence[Method], rows: Rows, seed: int, epoch: int
) -> tuple[np.ndarray, np.random.Generator]:
    """The indices of an epoch's rows, and the generator that goes on to shuffle them."""
    once, each_epoch = np.random.default_rng([seed, 0]), np.random.default_rng([seed, 1, epoch])
    index = np.arange(len(rows))
    for method in methods:
        index = index[method.sample(rows.take(index), once, each_epoch)]
    return index, each_epoch


def parameter_groups(methods: Sequence[Method], usual_rate: float) -> list[dict[str, Any]]:
    """For an optimiser. A method's parameters take its own `learning_rate`, if it has one, and no decay."""
    return [
        {"params": own, "lr": getattr(method, "learning_rate", usual_rate), "weight_decay": 0.0}
        for method in methods
        if (own := list(method.parameters()))
    ]


METHODS: dict[str, type[Method]] = {}


@dataclass_transform(eq_default=False)
def method[M: Method](name: str) -> Callable[[type[M]], type[M]]:
    """Make a class a dataclass of its settings, and let studies name it."""

    def register(cls: type[M]) -> type[M]:
        METHODS[name] = dataclass(eq=False, repr=False)(cls)
        return cls

    return register
