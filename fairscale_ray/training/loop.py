"""The one training loop, whether on one worker or under DDP."""

import io
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import isfinite
from typing import Any

import numpy as np
import torch

from fairscale_ray.common.errors import Diverged
from fairscale_ray.common.rows import Rows
from fairscale_ray.common.storage import Location
from fairscale_ray.common.task import Task
from fairscale_ray.common.wholeness import is_whole
from fairscale_ray.feed.order import worker_positions
from fairscale_ray.feed.pipeline import to_device
from fairscale_ray.methods.base import Method, parameter_groups, sampled
from fairscale_ray.methods.objective import Objective
from fairscale_ray.models.network import Network
from fairscale_ray.training.feeds import Feed
from fairscale_ray.training.monitoring import best_of, measure, validation_objective
from fairscale_ray.training.process_group import ProcessGroup
from fairscale_ray.training.schedule import rate_factor
from fairscale_ray.training.settings import TrainSettings
from fairscale_ray.training.step import Step, make_optimizer
from fairscale_ray.training.trial import History

STEPS_THAT_REPAY_COMPILING = 5000
# A large network's checkpoint can take as long to write as a short epoch takes to train.
LARGE_NETWORK_WEIGHTS, SECONDS_BETWEEN_LARGE_CHECKPOINTS = 10**6, 60


class Paused(Exception):
    """A trial has trained as far as it was asked to, and its checkpoint holds all that it has done."""


@dataclass
class Loop:
    network: Network
    methods: Sequence[Method]
    train: Rows
    validation: Rows
    feed: Feed
    group: ProcessGroup
    settings: TrainSettings
    seed: int
    attribute: str  # whose groups the validation measures use
    task: Task = Task.MULTI_LABEL

    def __post_init__(self) -> None:
        settings = self.settings
        for method in self.methods:
            method.setup(self.train)
        self.method_states = torch.nn.ModuleList(self.methods).to(self.group.device)
        options = (settings.label_smoothing, settings.balance_positives, self.task)
        self.objective = Objective(self.methods, self.train, *options).to(self.group.device)
        self.validation_objective = validation_objective(self.methods, self.validation, *options)
        trainable = [parameter for parameter in self.network.parameters() if parameter.requires_grad]
        groups = [{"params": trainable}, *parameter_groups(self.methods, settings.learning_rate)]
        self.optimizer = make_optimizer(
            settings.optimizer, groups, settings.learning_rate, settings.weight_decay
        )
        self.peak_rates = [group["lr"] for group in self.optimizer.param_groups]
        steps = settings.epochs * len(self.train) / settings.batch_size
        compiled = settings.compile
        if compiled is None:
            compiled = self.group.device.type == "cuda" and steps >= STEPS_THAT_REPAY_COMPILING
        self.step = Step(self.network, self.objective, self.optimizer, self.group, self.feed.bf16, compiled)

    def run(
        self, checkpoint: Location, observe: Callable[[float, History], None], until_epoch: int | None = None
    ) -> History:
        """Train from the checkpoint if there is one, and leave the best epoch's weights in the network.

        `observe` gets the epochs done so far and the history, at the start and after every step and every epoch.
        """
        stateful: dict[str, Any] = {
            "network": self.network,
            "methods": self.method_states,
            "optimizer": self.optimizer,
        }
        history: History = []
        best = self._weights()
        saved = checkpoint.read_bytes() if self.group.is_leader and is_whole(checkpoint) else None
        if saved := self.group.broadcast(saved):
            state = torch.load(io.BytesIO(saved), map_location="cpu", weights_only=True)
            for name, holder in stateful.items():
                holder.load_state_dict(state[name])
            history, best = state["history"], state["best"]
        is_large = sum(value.numel() for value in best.values()) >= LARGE_NETWORK_WEIGHTS
        saved_at, between_saves = time.monotonic(), SECONDS_BETWEEN_LARGE_CHECKPOINTS if is_large else 0
        observe(len(history), history)
        while not self._finished(history):
            epoch = len(history)
            if until_epoch is not None and epoch >= until_epoch:
                raise Paused
            loss = self.train_epoch(epoch, lambda done: observe(done, history))
            history.append({"epoch": epoch + 1, "train-loss": loss, **self._validate()})
            if not (isfinite(loss) and isfinite(history[-1]["loss"])):
                raise Diverged(f"The loss became NaN in epoch {epoch + 1}. Lower train.learning_rate.")
            for method in self.methods:
                method.after_epoch(history[-1])
            if self._best_epoch(history) == epoch:
                best = self._weights()
            is_due = len(history) == until_epoch or time.monotonic() - saved_at >= between_saves
            if is_due and self.group.is_leader and not self._finished(history):
                state = {name: holder.state_dict() for name, holder in stateful.items()}
                torch.save({**state, "history": history, "best": best}, buffer := io.BytesIO())
                checkpoint.write_bytes(buffer.getbuffer())
                saved_at = time.monotonic()
            observe(epoch + 1, history)
        self.network.load_state_dict(best)
        for method in self.methods if history else ():
            method.finish(self.network)
        self.group.share_buffers(self.network)
        return history

    def train_epoch(self, epoch: int, observe: Callable[[float], None] = lambda done: None) -> float:
        group, size = self.group, self.settings.batch_size
        torch.manual_seed(int(np.random.SeedSequence([self.seed, epoch, group.rank]).generate_state(1)[0]))
        index, random = sampled(self.methods, self.train, self.seed, epoch)
        index = index[self.feed.order(self.train.slots[index], random, size)]
        positions = worker_positions(len(index), size, group.rank, group.size)
        global_batches = to_device(index, group.device).split(size)
        total = torch.zeros((), device=group.device)
        self.network.train()
        for step, inputs in enumerate(self.feed.batches(self.train.take(index), positions, self.seed, epoch)):
            done = epoch + step / len(positions)
            for parameters, peak in zip(self.optimizer.param_groups, self.peak_rates, strict=True):
                parameters["lr"] = peak * rate_factor(self.settings, done)
            total += self.step(inputs, global_batches[step])
            for method in self.methods:
                method.after_step(self.network)
            observe(done)
        group.share_buffers(self.network)
        return float(total) / len(positions)

    def _validate(self) -> dict[str, float]:
        logits = self.feed.outputs(self.network, self.validation)
        return measure(self.validation_objective, self.validation, logits, self.attribute)

    def _weights(self) -> dict[str, torch.Tensor]:
        return {name: value.to("cpu", copy=True) for name, value in self.network.state_dict().items()}

    def _best_epoch(self, history: History) -> int:
        return best_of(history, self.settings.monitor)

    def _finished(self, history: History) -> bool:
        patience = self.settings.patience or self.settings.epochs
        stale = len(history) - 1 - self._best_epoch(history) if history else 0
        return len(history) >= self.settings.epochs or stale >= patience
