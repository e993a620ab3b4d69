"""The sections of a study file that shape its sweep."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from fairscale_ray.common.settings import Settings

NAME = r"^[A-Za-z0-9][A-Za-z0-9+_.-]{0,99}$"  # it becomes a folder's name
UNTRAINED = "before fine-tuning"  # the arm that `shortcuts.probe` adds


class Range(Settings):
    low: float
    """The smallest value drawn."""
    high: float
    """The largest."""
    log: bool = False
    """Draw uniformly on a logarithmic scale."""

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("low must be below high, and above 0 on a logarithmic scale")
        return self


class ArmSettings(Settings):
    method: str
    """Methods joined by `+`."""
    name: str | None = Field(None, pattern=NAME)
    """Its name in results; by default `method`."""
    settings: dict[str, Any] = {}
    """Dotted keys for this arm alone: `adversarial.weight`, `train.epochs`, `model.name`."""
    search: dict[str, Annotated[list[Any], Field(min_length=1)] | Range] = {}
    """The same keys, each with a list (a grid) or a range. Candidates are trained with the first seed, and the
    one that `select` picks goes on to the others."""
    curve: dict[str, Annotated[list[float], Field(min_length=2, max_length=25)]] | None = Field(
        None, max_length=1
    )
    """One such key, and the values at which the report shows performance against gap. By default `equalise` shows
    its strength, and a search over one list of numbers its candidates. `{}` shows none."""
    samples: int = Field(4, ge=1, le=1000)
    """Draws from the ranges for each point of the grid."""
    stop_early: bool = False
    """Stop poor candidates early, by successive halving on `train.monitor`."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, given: Any) -> Any:
        return {"method": given} if isinstance(given, str) else given

    @property
    def parts(self) -> list[str]:
        return [word.strip() for word in self.method.split("+")]

    def as_prior_offset(self) -> "ArmSettings":
        """With `recommended` as it was in 0.1.0, under the same title."""
        if "recommended" not in self.parts:
            return self
        method = "+".join("prior-offset" if word == "recommended" else word for word in self.parts)
        return self.model_copy(update={"method": method, "name": self.title})

    @model_validator(mode="after")
    def _curve_or_search(self) -> Self:
        if self.curve and self.search:
            raise ValueError(
                "give curve or search, not both. A search over one list of numbers draws its curve"
            )
        return self

    @property
    def title(self) -> str:
        return self.name or self.method.replace(" ", "")


class SelectSettings(Settings):
    rule: Literal["smallest-gap", "within-margin", "auroc", "worst-group-auroc"] = "smallest-gap"
    """`smallest-gap` takes the smallest primary gap among the candidates within `budget`. `within-margin` takes the
    highest AUROC among those whose primary gap is within `audit.margin`, or the smallest gap if none is."""
    budget: float = Field(0.01, ge=0, le=1)
    """How far a candidate's mean within-group AUROC may lie below the best one's. It is ruled out only
    if the 95% interval of that difference, over patients and seeds, lies beyond this."""


class ShortcutSettings(Settings):
    inspect: bool = False
    """Put the analyses of `inspect` in the report."""
    probe: bool = False
    """Fit a linear probe for each attribute on every model's features, and on the untrained backbone's."""
    networks: tuple[str, ...] = ()
    """Attributes to train networks to read, with and without distortions."""
    saliency: tuple[str, ...] = ()
    """Arms whose mean saliency maps go in the report, beside those of any attribute networks."""
    saliency_images: int = Field(50, ge=10, le=10_000)
    """Test patients per group in each mean map."""


class TrackingSettings(Settings):
    uri: str | None = None
    """An MLflow server. By default `MLFLOW_TRACKING_URI`, or else `mlflow.db` in the output folder."""
    models: bool = True
    """Log each trial's model so that `mlflow.pyfunc.load_model` opens it."""
