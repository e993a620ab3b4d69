"""The `train:` section of a study file."""

from typing import Literal

from pydantic import Field

from fairscale_ray.common.settings import Settings
from fairscale_ray.models.settings import Precision

# These say where a trial runs, so they apply to a whole study.
PLACEMENT = {
    "workers",
    "device",
    "cpus_per_worker",
    "gpus_per_worker",
    "concurrent_trials",
    "autoscale",
    "compile",
    "wait_minutes",
}
# What a converged head heeds. The other settings steer training by epochs.
OF_CONVERGED_HEAD = {"ridge", "label_smoothing", "balance_positives", "monitor", "precision"}
MONITORS_BY_GROUP = ("within-group-auroc", "worst-group-auroc")


class TrainSettings(Settings):
    converge: bool = True
    """Solve a linear head on a frozen backbone to convergence. Epochs, batch size, optimiser and schedule then
    play no part. `false` trains it by epochs, as a head with hidden layers always is."""
    ridge: float | None = Field(None, gt=0)
    """A converged head's L2 penalty, on standardised features and the summed loss. By default `monitor` picks it."""
    views: int = Field(4, ge=1, le=100)
    """How many distorted views of each training image a frozen backbone embeds, for a method that distorts."""
    epochs: int = Field(10, ge=0, le=100_000)
    """The most passes over the training rows."""
    batch_size: int = Field(32, ge=2)
    """Rows per step, over all workers together."""
    learning_rate: float = Field(1e-3, gt=0)
    """The peak learning rate."""
    optimizer: Literal["adamw", "adam", "sgd"] = "adamw"
    """`sgd` has momentum 0.9."""
    weight_decay: float = Field(0.01, ge=0)
    """Decoupled under `adamw`; an L2 term under the others."""
    schedule: Literal["one-cycle", "cosine", "step", "constant"] = "one-cycle"
    """`one-cycle` warms up over the first 30% of the steps, then falls as `cosine` does."""
    final_learning_rate: float = Field(0, ge=0)
    """Where `cosine` and `one-cycle` end."""
    step_epochs: int = Field(2, ge=1)
    """Under `step`, the rate is multiplied by `step_factor` after every this many epochs."""
    step_factor: float = Field(0.1, gt=0)
    """See `step_epochs`."""
    label_smoothing: float = Field(0, ge=0, lt=1)
    """0.1 turns the targets 0 and 1 into 0.05 and 0.95."""
    balance_positives: bool = False
    """Weigh each label's positives by rows / (2 × positives)."""
    monitor: Literal["loss", "auroc", "weighted-auroc", "within-group-auroc", "worst-group-auroc"] = "loss"
    """The validation measure that picks the epoch to keep, or `ridge`. Under a method that acts on groups, `loss` is
    adjusted so that a shortcut does not lower it. `weighted-auroc` weighs labels by prevalence."""
    patience: int | None = Field(4, ge=1)
    """Stop after this many epochs without improvement; `null` never stops early."""
    precision: Precision = "auto"
    """`auto` uses bf16 where the hardware computes it natively."""
    compile: bool | None = None
    """Use `torch.compile`. By default only on a GPU, for trials of 5,000 steps or more, which repay it."""
    workers: int = Field(1, ge=1)
    """Processes per trial. More than one trains with DDP, on the same global batch. The result depends on this
    number with batch norm, which needs 8 rows a worker, with dropout, or with more images than `feed.window_mb`."""
    device: Literal["auto", "cpu", "gpu"] = "auto"
    """`auto` uses GPUs if the cluster has any or, with `autoscale`, if its first worker does."""
    cpus_per_worker: int | None = Field(None, ge=1)
    """By default the CPUs are shared out evenly among the trials that can run at once."""
    gpus_per_worker: float = Field(1, gt=0, le=1)
    """A fraction packs several one-worker trials onto each GPU."""
    concurrent_trials: int | None = Field(None, ge=1)
    """By default as many as fit; with `autoscale`, all of them. Under DDP, at most one for each 2 GB of
    the head's memory."""
    autoscale: bool = False
    """The cluster grows on demand, so do not refuse resources that it lacks at the start."""
    wait_minutes: float = Field(30, gt=0)
    """How long a cluster may have no room for a trial before the run ends."""
