"""The one training loop, whether on one worker or under DDP."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from math import isfinite
from typing import Any

import numpy as np
import pandas as pd
import torch

from fairscale_ray.common.errors import Diverged
from fairscale_ray.common.rows import Rows
from fairscale_ray.common.storage import Location
from fairscale_ray.common.task import Task
from fairscale_ray.common.wholeness import is_whole
from fairscale_ray.feed.order import gather, shuffle, worker_positions
from fairscale_ray.feed.pipeline import to_device
from fairscale_ray.feed.shards import Shards
from fairscale_ray.inference.scoring import Scorer
from fairscale_ray.methods.base import GroupMethod, Method
from fairscale_ray.methods.objective import Objective
from fairscale_ray.methods.reweigh import Reweigh
from fairscale_ray.models.network import Network
from fairscale_ray.training.passes import over_slots
from fairscale_ray.training.process_group import ProcessGroup
from fairscale_ray.training.schedule import rate_factor
from fairscale_ray.training.settings import TrainSettings
from fairscale_ray.training.step import Step, make_optimizer
from fairscale_ray.training.trial import History
from fairscale_ray.training.validation import ranking_measures
from fairscale_warp import Distortions

STEPS_THAT_REPAY_COMPILING = 5000


def distortions_of(methods: Sequence[Method]) -> Distortions:
    return reduce(lambda distortions, method: method.distort(distortions), methods, Distortions())


def epoch_rows(methods: Sequence[Method], rows: Rows, shards: Shards, seed: int, epoch: int) -> np.ndarray:
    """The indices of an epoch's rows, in order."""
    once, each_epoch = np.random.default_rng([seed, 0]), np.random.default_rng([seed, 1, epoch])
    index = np.arange(len(rows))
    for method in methods:
        index = index[method.sample(rows.take(index), once, each_epoch)]
    return index[shuffle(rows.slots[index], shards, each_epoch)]


def _judges(methods: Sequence[Method]) -> list[Method]:
    """The methods whose fixed weights and offsets shape the validation loss.

    A plain loss on skewed validation rows would keep the epoch before a penalty or a sampler took hold.
    """
    grouped = [method for method in methods if isinstance(method, GroupMethod)]
    if not grouped or any(method.overrides("weights") or method.overrides("offsets") for method in grouped):
        return list(methods)
    return [*methods, Reweigh(tuple(sorted({name for method in grouped for name in method.attributes})))]


@dataclass
class Loop:
    network: Network
    methods: Sequence[Method]
    train: Rows
    validation: Rows
    shards: Shards
    scorer: Scorer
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
        self.validation_objective = Objective(_judges(self.methods), self.validation, *options, sampled=False)
        trainable = [parameter for parameter in self.network.parameters() if parameter.requires_grad]
        groups: list[dict[str, Any]] = [{"params": trainable}]
        for method in self.methods:
            if own := list(method.parameters()):
                rate = getattr(method, "learning_rate", settings.learning_rate)
                groups.append({"params": own, "lr": rate, "weight_decay": 0.0})
        self.optimizer = make_optimizer(
            settings.optimizer, groups, settings.learning_rate, settings.weight_decay
        )
        self.peak_rates = [group["lr"] for group in self.optimizer.param_groups]
        steps = settings.epochs * len(self.train) / settings.batch_size
        compiled = settings.compile
        if compiled is None:
            compiled = self.group.device.type == "cuda" and steps >= STEPS_THAT_REPAY_COMPILING
        self.step = Step(self.network, self.objective, self.optimizer, self.group, self.scorer.bf16, compiled)

    def run(self, checkpoint: Location, observe: Callable[[float, History], None]) -> History:
        """Train from the checkpoint if there is one, and leave the best epoch's weights in the network.

        `observe` gets the epochs done so far and the history, after every step and every epoch.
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
        while not self._finished(history):
            epoch = len(history)
            loss = self.train_epoch(epoch, lambda done: observe(done, history))
            history.append({"epoch": epoch + 1, "train-loss": loss, **self._validate()})
            if not (isfinite(loss) and isfinite(history[-1]["loss"])):
                raise Diverged(f"The loss became NaN in epoch {epoch + 1}. Lower train.learning_rate.")
            if self._best_epoch(history) == epoch:
                best = self._weights()
            if self.group.is_leader and not self._finished(history):
                state = {name: holder.state_dict() for name, holder in stateful.items()}
                torch.save({**state, "history": history, "best": best}, buffer := io.BytesIO())
                checkpoint.write_bytes(buffer.getbuffer())
            observe(epoch + 1, history)
        self.network.load_state_dict(best)
        return history

    def train_epoch(self, epoch: int, observe: Callable[[float], None] = lambda done: None) -> float:
        group, size = self.group, self.settings.batch_size
        torch.manual_seed(int(np.random.SeedSequence([self.seed, epoch, group.rank]).generate_state(1)[0]))
        index = epoch_rows(self.methods, self.train, self.shards, self.seed, epoch)
        repeat = pd.Series(index).groupby(index).cumcount().to_numpy(np.uint64)  # each copy gets its own draw
        positions = worker_positions(len(index), size, group.rank, group.size)
        keys = (self.train.keys[index] + repeat)[positions.ravel()]
        draws = distortions_of(self.methods).draw(keys, self.shards.shape, self.seed, epoch)
        batches = gather(self.shards, self.train.slots[index][positions.ravel()], positions.shape[1])
        global_batches = to_device(index, group.device).split(size)
        total = torch.zeros((), device=group.device)
        self.network.train()
        for step, (images, coefficients) in enumerate(
            zip(batches, np.split(draws, len(positions)), strict=True)
        ):
            done = epoch + step / len(positions)
            for parameters, peak in zip(self.optimizer.param_groups, self.peak_rates, strict=True):
                parameters["lr"] = peak * rate_factor(self.settings, done)
            total += self.step(self.scorer.pipeline(images, coefficients), global_batches[step])
            observe(done)
        group.share_buffers(self.network)
        return float(total) / len(positions)

    def _validate(self) -> dict[str, float]:
        def compute(pixels: np.ndarray, _: np.ndarray) -> list[torch.Tensor]:
            return [self.scorer.outputs(self.network, pixels).logits[:, 0]]

        (logits,) = over_slots(self.group, self.shards, self.validation.slots, compute)
        scores = logits.log_softmax(1) if self.task is Task.EXCLUSIVE else logits
        measures = ranking_measures(self.validation, scores.numpy(), self.attribute)
        return {"loss": self.validation_objective.fixed_loss(logits), **measures}

    def _weights(self) -> dict[str, torch.Tensor]:
        return {name: value.to("cpu", copy=True) for name, value in self.network.state_dict().items()}

    def _best_epoch(self, history: History) -> int:
        """By the monitored measure, then by loss, which decides alone where an AUROC is undefined."""
        monitor = self.settings.monitor
        merits = [
            (0 if monitor == "loss" else np.nan_to_num(epoch[monitor]), -epoch["loss"]) for epoch in history
        ]
        return merits.index(max(merits))

    def _finished(self, history: History) -> bool:
        patience = self.settings.patience or self.settings.epochs
        stale = len(history) - 1 - self._best_epoch(history) if history else 0
        return len(history) >= self.settings.epochs or stale >= patience
