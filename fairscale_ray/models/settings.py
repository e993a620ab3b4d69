"""The `model:` section of a study file."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field, PositiveInt, model_validator

from fairscale_ray.common.errors import InputError
from fairscale_ray.common.settings import Settings

Precision = Literal["auto", "bf16", "float32"]
GIVEN_FEATURES = "features"  # in place of a backbone's name, in a study with `data.features`
OWN = "own "  # begins the design of a user's own encoder
AFTER_BACKBONE = {"hidden", "dropout", "l1", "l2", "activity_l2"}


class ModelSettings(Settings):
    name: str = "densenet121"
    """Any timm name, `hf-hub:` ones too; a `transformers` vision model, as `owner/name`; `torchvision/<name>`; an
    encoder from `plugins`; `small`, a quick CNN for pictures or volumes; `shallow` and `shallow-wide`, the networks
    of Kwasniewska and Szankin; or, for volumes, MONAI's `resnet18` and its kin."""
    module: Any = Field(None, exclude=True)
    """From Python: your own `torch.nn.Module`, from images to features. It starts from the weights that it has."""
    design: str | None = None
    """Filled in for you: the hub's description of the network, or a hash of your own encoder."""
    pretrained: bool = True
    """Start from published weights. The built-in networks and those for volumes have none and start afresh."""
    weights: str | None = None
    """A local file to start the backbone from instead: safetensors, a PyTorch or Lightning checkpoint, or a
    study's `weights.safetensors`. It must fill the whole backbone. Its classifier is left out."""
    frozen: bool = False
    """Run the backbone over each image once, keep its features, and train only the layers after it."""
    pooling: Literal["native", "avg", "max", "token", "token+avg"] = "native"
    """How a timm backbone pools its last feature map. `native` is the way it was designed to: the average for
    a CNN or a Swin, the class token for most ViTs. A plain ViT under a converged head gives `token+avg`, its
    class token beside the mean of its patches. The model card names the one that is used."""
    input_size: tuple[PositiveInt, PositiveInt] | None = None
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

    @model_validator(mode="before")
    @classmethod
    def _takes_module(cls, given: Any) -> Any:
        if not isinstance(given, Mapping) or (module := given.get("module")) is None:
            return given
        if isinstance(module, str | int | float | list | dict):
            raise ValueError(
                "module takes a torch.nn.Module, from Python. In a study file, use `plugins` and `name`"
            )
        return {"name": type(module).__name__, **given}

    def pooled(self, native: str) -> "ModelSettings":
        """With `native` replaced by the backbone's own pooling."""
        if self.pooling.startswith("token") and native != "token":
            raise InputError(f"model.pooling: {self.name} does not pool by token. Use native, avg or max.")
        return self.model_copy(update={"pooling": native}) if self.pooling == "native" else self
