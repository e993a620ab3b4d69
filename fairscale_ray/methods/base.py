"""The protocol that every method follows. A method overrides only the hooks it needs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, TypeVar, dataclass_transform

import numpy as np
from torch import Tensor, nn

from fairscale_ray.auditing.thresholds import ThresholdRule
from fairscale_ray.common.rows import Rows
from fairscale_ray.imaging.settings import Preprocessing
from fairscale_warp import Distortions

DRAWS = 20  # of a sampler, to learn how often it takes each row


class Batch(NamedTuple):
    """The whole global batch, the same on every worker, so a method never deals with DDP."""

    labels: Tensor  # (rows, labels); 0 where unknown
    known: Tensor  # (rows, labels)
    groups: dict[str, Tensor]  # per attribute, (rows, groups) membership; all 0 where missing

    def cells(self, attribute: str) -> Tensor:
        """(rows, labels, groups, 2): whether a row is a group's negative or positive for a label."""
        classes = self.labels.new_zeros(*self.labels.shape, 2)
        classes[..., 0], classes[..., 1] = self.known - self.labels, self.labels
        return self.groups[attribute][:, None, :, None] * classes[:, :, None, :]

    def contrasts(self, attribute: str) -> Tensor:
        """Shaped like `cells`: weights that give a cell's mean minus the mean of its class; 0 if it is empty."""
        cells = self.cells(attribute)
        return (averaging(cells) - averaging(cells.sum(2, keepdim=True))) * (cells.sum(0) > 0)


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
    correction_order: ClassVar[int] = 0  # its weights and offsets see what those of a lower order leave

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

    def setup(self, rows: Rows) -> None:
        """Create parameters and buffers, given the training rows."""

    def emphasis(self, losses: Tensor, batch: Batch) -> Tensor | float:
        """A factor on each loss in this step, given the detached (rows, labels) losses."""
        return 1.0

    def penalty(self, logits: Tensor, batch: Batch) -> Tensor | float:
        """A term added to this step's loss. Use masks, not indexing, so that a GPU never waits for the host."""
        return 0.0

    def refit(self, head: nn.Linear, features: Callable[[Rows], np.ndarray], rows: Rows) -> None:
        """Change the trained network's last layer in place, given the training rows."""

    def views(self, shape: tuple[int, ...]) -> np.ndarray | None:
        """Warp coefficients of the views whose scores are averaged at prediction time."""
        return None

    def group_rule(self, rule: ThresholdRule, overall_tpr: float) -> ThresholdRule:
        """Override to give each group of the method's attributes its own threshold, fitted by the result."""
        return rule

    @classmethod
    def overrides(cls, hook: str) -> bool:
        return getattr(cls, hook) is not getattr(Method, hook)


@dataclass(eq=False, repr=False)
class GroupMethod(Method):
    attributes: tuple[str, ...] = ()  # a study fills in its primary attribute


METHODS: dict[str, type[Method]] = {}
M = TypeVar("M", bound=Method)


@dataclass_transform(eq_default=False)
def method(name: str) -> Callable[[type[M]], type[M]]:
    """Make a class a dataclass of its settings, and let studies name it."""

    def register(cls: type[M]) -> type[M]:
        METHODS[name] = dataclass(eq=False, repr=False)(cls)
        return cls

    return register
