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

from fairscale_ray.errors import RunError
from fairscale_ray.feed.order import gather, shuffle, worker_positions
from fairscale_ray.feed.pipeline import to_device
from fairscale_ray.feed.shards import Shards
from fairscale_ray.kernels import Distortions
from fairscale_ray.methods.base import GroupMethod, Method
from fairscale_ray.methods.objective import Objective
from fairscale_ray.methods.reweigh import Reweigh
from fairscale_ray.rows import Rows
from fairscale_ray.storage import Place
from fairscale_ray.training.network import Network
from fairscale_ray.training.schedule import rate_factor
from fairscale_ray.training.scoring import Scorer
from fairscale_ray.training.settings import TrainSettings
from fairscale_ray.training.step import Step, make_optimizer
from fairscale_ray.training.validation import ranking_measures

STEPS_THAT_REPAY_COMPILING = 5000
History = list[dict[str, float]]


def distortions_of(methods: Sequence[Method]) -> Distortions:
    return reduce(lambda distortions, part: part.distort(distortions), methods, Distortions())


def epoch_rows(methods: Sequence[Method], rows: Rows, shards: Shards, seed: int, epoch: int) -> np.ndarray:
    """The indices of an epoch's rows, in order."""
    once, each_epoch = np.random.default_rng([seed, 0]), np.random.default_rng([seed, 1, epoch])
    index = np.arange(len(rows))
    for part in methods:
        index = index[part.sample(rows.take(index), once, each_epoch)]
    return index[shuffle(rows.slots[index], shards, each_epoch)]


def _judges(methods: Sequence[Method]) -> list[Method]:
    """The methods whose fixed weights and offsets shape the validation loss.

    A plain loss on skewed validation rows would keep the epoch before a penalty or a sampler took hold.
    """
    grouped = [part for part in methods if isinstance(part, GroupMethod)]
    if not grouped or any(part.overrides("weights") or part.overrides("offsets") for part in grouped):
        return list(methods)
    return [*methods, Reweigh(tuple(sorted({name for part in grouped for name in part.attributes})))]


@dataclass
class Loop:
    network: Network
    methods: Sequence[Method]
    train: Rows
    validation: Rows
    shards: Shards
    scorer: Scorer
    settings: TrainSettings
    seed: int
    attribute: str  # whose groups the validation measures use
    exclusive: bool = False

    def __post_init__(self) -> None:
        settings, self.team = self.settings, self.scorer.team
        for part in self.methods:
            part.setup(self.train)
        self.parts = torch.nn.ModuleList(self.methods).to(self.team.device)
        options = (settings.label_smoothing, settings.balance_positives, self.exclusive)
        self.objective = Objective(self.methods, self.train, *options).to(self.team.device)
        self.validation_objective = Objective(_judges(self.methods), self.validation, *options, sampled=False)
        groups: list[dict[str, Any]] = [{"params": [p for p in self.network.parameters() if p.requires_grad]}]
        for part in self.methods:
            if own := list(part.parameters()):
                rate = getattr(part, "learning_rate", settings.learning_rate)
                groups.append({"params": own, "lr": rate, "weight_decay": 0.0})
        self.optimizer = make_optimizer(
            settings.optimizer, groups, settings.learning_rate, settings.weight_decay
        )
        self.peak_rates = [group["lr"] for group in self.optimizer.param_groups]
        steps = settings.epochs * len(self.train) / settings.batch_size
        compiled = settings.compile
        if compiled is None:
            compiled = self.team.device.type == "cuda" and steps >= STEPS_THAT_REPAY_COMPILING
        self.step = Step(self.network, self.objective, self.optimizer, self.team, self.scorer.bf16, compiled)

    def run(self, checkpoint: Place, observe: Callable[[float, History], None]) -> History:
        """Train from the checkpoint if there is one, and leave the best epoch's weights in the network.

        `observe` gets the epochs done so far and the history, after every step and every epoch.
        """
        stateful: dict[str, Any] = {"network": self.network, "parts": self.parts, "optimizer": self.optimizer}
        history: History = []
        best = self._weights()
        if saved := self.team.leaders(self.team.leads and checkpoint.exists() and checkpoint.read_bytes()):
            state = torch.load(io.BytesIO(saved), map_location="cpu", weights_only=True)
            for name, holder in stateful.items():
                holder.load_state_dict(state[name])
            history, best = state["history"], state["best"]
        while not self._finished(history):
            epoch = len(history)
            loss = self.train_epoch(epoch, lambda done: observe(done, history))
            history.append({"epoch": epoch + 1, "train-loss": loss, **self._validate()})
            if not (isfinite(loss) and isfinite(history[-1]["loss"])):
                raise RunError(f"The loss became NaN in epoch {epoch + 1}. Lower train.learning_rate.")
            if self._best_epoch(history) == epoch:
                best = self._weights()
            if self.team.leads and not self._finished(history):
                state = {name: holder.state_dict() for name, holder in stateful.items()}
                torch.save({**state, "history": history, "best": best}, buffer := io.BytesIO())
                checkpoint.write_bytes(buffer.getbuffer())
            observe(epoch + 1, history)
        self.network.load_state_dict(best)
        return history

    def train_epoch(self, epoch: int, observe: Callable[[float], None] = lambda done: None) -> float:
        team, size = self.team, self.settings.batch_size
        torch.manual_seed(int(np.random.SeedSequence([self.seed, epoch, team.rank]).generate_state(1)[0]))
        index = epoch_rows(self.methods, self.train, self.shards, self.seed, epoch)
        repeat = pd.Series(index).groupby(index).cumcount().to_numpy(np.uint64)  # each copy gets its own draw
        positions = worker_positions(len(index), size, team.rank, team.size)
        keys = (self.train.keys[index] + repeat)[positions.ravel()]
        draws = distortions_of(self.methods).draw(keys, self.shards.shape, self.seed, epoch)
        batches = gather(self.shards, self.train.slots[index][positions.ravel()], positions.shape[1])
        global_batches = to_device(index, team.device).split(size)
        total = torch.zeros((), device=team.device)
        self.network.train()
        for step, (images, coefficients) in enumerate(
            zip(batches, np.split(draws, len(positions)), strict=True)
        ):
            done = epoch + step / len(positions)
            for group, peak in zip(self.optimizer.param_groups, self.peak_rates, strict=True):
                group["lr"] = peak * rate_factor(self.settings, done)
            total += self.step(self.scorer.pipeline(images, coefficients), global_batches[step])
            observe(done)
        team.share_buffers(self.network)
        return float(total) / len(positions)

    def _validate(self) -> dict[str, float]:
        logits = self.scorer(self.network, self.shards, self.validation.slots)[0][:, 0]
        scores = logits.log_softmax(1) if self.exclusive else logits
        measures = ranking_measures(self.validation, scores.numpy(), self.attribute)
        return {"loss": self.validation_objective.fixed_loss(logits), **measures}

    def _weights(self) -> dict[str, torch.Tensor]:
        return {name: value.to("cpu", copy=True) for name, value in self.network.state_dict().items()}

    def _best_epoch(self, history: History) -> int:
        """By the monitored measure, then by loss, which decides alone where an AUROC is undefined."""
        monitor = self.settings.monitor
        merits = [
            (0 if monitor == "loss" else np.nan_to_num(entry[monitor]), -entry["loss"]) for entry in history
        ]
        return merits.index(max(merits))

    def _finished(self, history: History) -> bool:
        patience = self.settings.patience or self.settings.epochs
        stale = len(history) - 1 - self._best_epoch(history) if history else 0
        return len(history) >= self.settings.epochs or stale >= patience
