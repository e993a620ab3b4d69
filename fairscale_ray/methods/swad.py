"""Dense weight averaging (SWAD, Cha et al., 2021), with the valley judged once an epoch."""

from dataclasses import dataclass, field
from math import inf
from typing import Annotated, Any

from pydantic import Field, PositiveInt
from torch import Tensor, nn

from fairscale_ray.methods.base import Method, method


@dataclass
class _Sum:
    """Of a network's weights and batch-norm statistics over some steps."""

    steps: int = 0
    values: dict[str, Tensor] = field(default_factory=dict)

    def add(self, steps: int, values: dict[str, Tensor]) -> None:
        self.steps += steps
        for name, value in values.items():
            if value.is_floating_point():
                self.values[name] = (
                    value + self.values[name].to(value) if name in self.values else value.clone()
                )


@method("swad")
class Swad(Method):
    """Average the weights of every step from the validation loss's first minimum until it rises for good."""

    start_patience: PositiveInt = 3  # epochs with no lower loss that confirm the minimum
    end_patience: PositiveInt = 6  # epochs in a row above the tolerance that end the valley
    tolerance: Annotated[float, Field(ge=1)] = 1.3

    def __post_init__(self) -> None:
        super().__post_init__()
        self.epoch, self.valley, self.above = _Sum(), _Sum(), _Sum()
        self.lowest, self.epochs_since, self.epochs_above = inf, 0, 0

    def after_step(self, network: nn.Module) -> None:
        self.epoch.add(1, network.state_dict())

    def after_epoch(self, measures: dict[str, float]) -> None:
        epoch, self.epoch = self.epoch, _Sum()
        if self.epochs_above >= self.end_patience:
            return
        if measures["loss"] < self.lowest and self.epochs_since < self.start_patience:
            self.valley, self.above = epoch, _Sum()
            self.lowest, self.epochs_since, self.epochs_above = measures["loss"], 0, 0
            return
        self.epochs_since += 1
        self.above.add(epoch.steps, epoch.values)
        self.epochs_above += 1
        if measures["loss"] <= self.tolerance * self.lowest:
            self.valley.add(self.above.steps, self.above.values)
            self.above, self.epochs_above = _Sum(), 0

    def finish(self, network: nn.Module) -> None:
        mean = {name: total / self.valley.steps for name, total in self.valley.values.items()}
        network.load_state_dict(mean, strict=False)

    def get_extra_state(self) -> Any:
        return vars(self.valley), vars(self.above), self.lowest, self.epochs_since, self.epochs_above

    def set_extra_state(self, state: Any) -> None:
        valley, above, self.lowest, self.epochs_since, self.epochs_above = state
        self.valley, self.above = _Sum(**valley), _Sum(**above)
