"""What a study file may say."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from fairscale_ray.auditing.settings import AuditSettings, Claim
from fairscale_ray.auditing.thresholds import ThresholdRule
from fairscale_ray.cohort.settings import DataSettings
from fairscale_ray.common.errors import suggest
from fairscale_ray.common.groups import attribute_name
from fairscale_ray.common.settings import Settings
from fairscale_ray.feed.settings import FeedSettings
from fairscale_ray.models.settings import ModelSettings
from fairscale_ray.study.inspecting import InspectSettings
from fairscale_ray.study.sections import NAME, ArmSettings, SelectSettings, ShortcutSettings, TrackingSettings
from fairscale_ray.training.settings import TrainSettings


class Study(Settings):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    format_version: Literal[1] = 1
    """The version of this file's format."""
    name: str = Field("study", min_length=1, max_length=200)
    """The title of the report and of the MLflow experiment."""
    data: DataSettings
    """The cohort to train, validate and test on."""
    external: dict[Annotated[str, Field(pattern=NAME)], DataSettings] = {}
    """Further cohorts by name, scored with frozen thresholds. Each takes the keys of `data`, and inherits its
    labels, attributes, image size and encoding."""
    model: ModelSettings = ModelSettings()
    """The network."""
    train: TrainSettings = TrainSettings()
    """Optimisation and hardware."""
    methods: tuple[ArmSettings, ...] = Field((ArmSettings(method="baseline"),), min_length=1, max_length=1000)
    """The arms to compare: names joined by `+`, or mappings with settings of their own."""
    seeds: tuple[Annotated[int, Field(ge=0, lt=2**32)], ...] = Field((0,), min_length=1, max_length=1000)
    """Each arm is trained once per seed. Three or more let the report compare methods rather than models."""
    plugins: tuple[str, ...] = ()
    """Python files that define methods of your own."""
    threshold: ThresholdRule = ThresholdRule()
    """One threshold per label for all groups, fitted on validation rows."""
    select: SelectSettings = SelectSettings()
    """How searches and the report choose among candidates, on validation rows."""
    audit: AuditSettings = AuditSettings()
    """Intervals, verdicts and comparisons."""
    shortcuts: ShortcutSettings = ShortcutSettings()
    """Evidence of what the networks learnt about the groups."""
    inspect: InspectSettings = InspectSettings()
    """The analyses of the cohort before training."""
    feed: FeedSettings = FeedSettings()
    """Shards and shuffling."""
    tracking: TrackingSettings = TrackingSettings()
    """MLflow."""

    @model_validator(mode="before")
    @classmethod
    def _external_inherits(cls, given: Any) -> Any:
        if (
            not isinstance(given, Mapping)
            or "data" not in given
            or not isinstance(given.get("external"), Mapping)
        ):
            return given
        data = DataSettings.model_validate(given["data"])
        shared = data.model_dump(include={"labels", "attributes", "equalize", "encoding"})
        shared |= data.model_dump(include={"class_column"}, exclude_none=True)
        shared["image_size"] = data.shape
        cohorts = {
            name: shared | own if isinstance(own, dict) else own for name, own in given["external"].items()
        }
        return {**given, "external": cohorts}

    @field_validator("methods")
    @classmethod
    def _as_written(cls, arms: tuple[ArmSettings, ...]) -> tuple[ArmSettings, ...]:
        """A `recommended` with settings for `prior-offset` was written when it meant that."""

        def sets_offsets(arm: ArmSettings) -> bool:
            keys = (*arm.settings, *arm.search)
            return "prior-offset" not in arm.parts and any(key.startswith("prior-offset.") for key in keys)

        return tuple(arm.as_prior_offset() if sets_offsets(arm) else arm for arm in arms)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        names = [arm.title for arm in self.methods]
        for what, items in (
            ("methods", [name.casefold() for name in names]),
            ("seeds", list(map(str, self.seeds))),
        ):
            if twice := [item for item in items if items.count(item) > 1]:
                raise ValueError(
                    f"{what} lists {twice[0]} twice. Remove one, or give each arm its own `name`"
                )
        for name, cohort in self.external.items():
            if name in ("train", "validation", "test", "distorted"):
                raise ValueError(f"external: {name!r} is the name of a split. Call the cohort something else")
            if (cohort.labels, cohort.shape) != (self.data.labels, self.data.shape):
                raise ValueError(
                    f"external.{name} must keep the study's labels and image size; use label_map"
                )
            if bool(cohort.features) != bool(self.data.features):
                raise ValueError(f"external.{name} must have `features` if, and only if, data has")
        if self.data.features and (self.shortcuts.saliency or self.shortcuts.networks or self.model.weights):
            raise ValueError(
                "shortcuts.saliency, shortcuts.networks and model.weights need images, not data.features"
            )
        if self.select.rule == "within-margin" and self.audit.margin is None:
            raise ValueError("select.rule: within-margin needs audit.margin")
        references = {
            "audit.primary.label": (
                [self.audit.primary.label] * (not self.data.awaits_classes),
                self.data.labels,
            ),
            "audit.primary.attribute": ([self.audit.primary.attribute], self.attributes),
            "audit.reference": ([self.audit.reference], names),
            "shortcuts.networks": (self.shortcuts.networks, self.attributes),
            "shortcuts.saliency": (self.shortcuts.saliency, names),
        }
        for key, (values, choices) in references.items():
            for value in values:
                if value is not None and value not in choices:
                    raise ValueError(f"{key}: the study has no {value!r}. {suggest(value, choices)}")
        return self

    def with_data(self, data: DataSettings) -> Self:
        """Once its table has said what the labels are. Every external cohort has the same."""
        classes = data.model_dump(include={"labels", "class_column"})
        external = {
            name: cohort.model_copy(update=classes) if data.labels != self.data.labels else cohort
            for name, cohort in self.external.items()
        }
        return self.model_copy(update={"data": data, "external": external})

    def without_secrets(self) -> Self:
        """A tracking URI may hold a password."""
        return self.model_copy(update={"tracking": self.tracking.model_copy(update={"uri": None})})

    @property
    def attributes(self) -> dict[str, str]:
        """Each attribute's name and its group specification."""
        return {attribute_name(spec): spec for spec in self.data.attributes}

    @property
    def primary(self) -> Claim:
        return self.audit.primary.among(self.data.labels, self.data.attributes)
