"""The `model:` and `train:` sections of a study file."""

from typing import Literal

from pydantic import Field, PositiveInt

from fairscale_ray.errors import InputError
from fairscale_ray.settings import Settings

Precision = Literal["auto", "bf16", "float32"]


class ModelSettings(Settings):
    name: str = "densenet121"
    """Any timm name; `torchvision/<name>`; `small`, a quick CNN for pictures or volumes; `shallow` and
    `shallow-wide`, the networks of Kwasniewska and Szankin; or, for volumes, MONAI's `resnet18` and its kin."""
    pretrained: bool = True
    """Start from ImageNet weights. The built-in networks and those for volumes have none and start afresh."""
    weights: str | None = None
    """A local file to start the backbone from instead: safetensors, a PyTorch or Lightning checkpoint, or a
    study's `weights.safetensors`. It must fill the whole backbone. Its classifier is left out."""
    frozen: bool = False
    """Train only the layers after the backbone. Its batch-norm statistics stay fixed too."""
    pooling: Literal["native", "avg", "max", "token"] = "native"
    """How a timm backbone pools its last feature map. `native` is the way it was designed to: the average for
    a CNN or a Swin, the class token for most ViTs. The model card names the one that is used."""
    input_size: tuple[PositiveInt, PositiveInt] | None = Field(None, exclude_if=lambda size: size is None)
    """The rows and columns that a timm backbone sees, by default the image's. They are rounded up to whole
    patches and the image is resized to them, so that a ViT leaves no pixel out."""
    keep_classifier: bool = False
    """Keep the 1000-way ImageNet layer and a ReLU in front of the new layers."""
    hidden: tuple[PositiveInt, ...] = ()
    """Widths of dense layers between the backbone and the output."""
    dropout: float = Field(0, ge=0, lt=1)
    """Dropout after each hidden layer."""
    l1: float = Field(0, ge=0)
    """L1 penalty on the hidden layers' weights."""
    l2: float = Field(0, ge=0)
    """L2 penalty on the hidden layers' weights."""
    activity_l2: float = Field(0, ge=0)
    """L2 penalty on the hidden layers' outputs."""

    def pooled(self, native: str) -> "ModelSettings":
        """With `native` replaced by the backbone's own pooling."""
        if self.pooling == "token" and native != "token":
            raise InputError(f"model.pooling: {self.name} does not pool by token. Use native, avg or max.")
        return self.model_copy(update={"pooling": native}) if self.pooling == "native" else self


class TrainSettings(Settings):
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
    """The validation measure that picks the epoch to keep. Under a method that acts on groups, `loss` is
    adjusted so that a shortcut does not lower it. `weighted-auroc` weighs labels by prevalence."""
    patience: int | None = Field(4, ge=1)
    """Stop after this many epochs without improvement; `null` never stops early."""
    precision: Precision = "auto"
    """`auto` uses bf16 where the hardware computes it natively."""
    compile: bool | None = None
    """Use `torch.compile`. By default only on a GPU, for trials of 5,000 steps or more, which repay it."""
    workers: int = Field(1, ge=1)
    """Processes per trial. More than one trains with DDP, on the same global batch."""
    device: Literal["auto", "cpu", "gpu"] = "auto"
    """`auto` uses GPUs if the cluster has any. Say `gpu` on a cluster that scales up from none."""
    cpus_per_worker: int | None = Field(None, ge=1)
    """By default the CPUs are shared out evenly among the trials that can run at once."""
    gpus_per_worker: float = Field(1, gt=0, le=1)
    """A fraction packs several one-worker trials onto each GPU."""
    concurrent_trials: int | None = Field(None, ge=1)
    """By default as many as fit; with `autoscale`, all of them."""
    autoscale: bool = False
    """The cluster grows on demand, so do not refuse resources that it lacks at the start."""
