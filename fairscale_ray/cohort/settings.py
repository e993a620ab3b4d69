"""The `data:` section of a study file."""

from collections import Counter
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, NonNegativeInt, PositiveInt, model_validator

from fairscale_ray.cohort.formats import DEFAULTS
from fairscale_ray.cohort.phantom import PhantomSettings
from fairscale_ray.common.groups import attribute_name
from fairscale_ray.common.settings import Settings
from fairscale_ray.common.tables import MOST_LABELS, UTF8, Uncertain
from fairscale_ray.common.task import Task
from fairscale_ray.imaging.settings import Channels, Preprocessing

Format = Literal["table", "nih", "mimic", "chexpert", "chexpert-plus", "adni", "papila", "phantom"]
Split = Literal["train", "validation", "test"]
Names = Annotated[
    tuple[str, ...], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)
]
Side = Annotated[int, Field(ge=8, le=4096)]
Hispanic = Literal["any-race", "other-races", "ignore"]
OWN_COLUMNS = ("image", "path", "stamp", "patient", "split", "mask", "slot", "key")
OF_OWN_TABLE = ("class_column", "list_column", "join", "one_row_per_patient")
ID_COLUMNS = (
    "path",
    "image",
    "image index",
    "image id",
    "dicom id",
    "file",
    "file name",
    "id",
)  # beside features


class SplitSettings(Settings):
    test: float = Field(0.2, gt=0, lt=1)
    """The share of patients tested, unless another setting here names them."""
    validation: float = Field(0.125, gt=0, lt=1)
    """The share of the other patients kept for validation. The defaults give 70/10/20."""
    seed: NonNegativeInt = 0
    """Seed of the split, of `cap` and of `thin`. Training seeds do not change the split."""
    official: bool | None = None
    """Use the dataset's published split. By default only a table's own `split` column is used."""
    test_patients: str | None = None
    """A table, relative to `root`, whose `patient` column lists the test patients."""
    file: str | None = None
    """Another study's `splits.csv`, or any table of `patient` and `split`. Patients that it lacks are drawn."""
    positives_per_group: PositiveInt | None = None
    """Test the patients of this many positive images per label and group of the first attribute."""
    folds: int | None = Field(None, ge=2, le=100)
    """Cross-validate over patients: each is tested in exactly one of this many folds."""

    @model_validator(mode="after")
    def _one_test_set(self) -> Self:
        ways = [
            way for way in ("official", "test_patients", "positives_per_group", "folds") if getattr(self, way)
        ]
        if self.file and not self.folds:  # a file may hold folds
            ways.append("file")
        if len(ways) > 1:
            raise ValueError(f"{' and '.join(ways)} each choose the test patients. Set the others to null")
        return self


class Thinning(Settings):
    """Keeps a seeded share of one group × label cell, to plant or amplify a bias."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    attribute: str
    """One of the study's attributes."""
    group: str
    """One of its groups, as the report names it."""
    label: str
    """One of the study's labels."""
    value: Literal[0, 1] = 1
    """Thin the positive (1) or the negative (0) images."""
    keep: float = Field(ge=0, le=1)
    """The share of that cell's images that stay."""
    splits: tuple[Split, ...] = Field(("train",), min_length=1)
    """Where to thin."""


class MaskSettings(Settings):
    chexmask: Names = ()
    """CheXmask tables (.csv or .csv.gz), relative to `root`."""
    least_rca: float = Field(0.7, ge=0, le=1)
    """Exclude images whose CheXmask `Dice RCA (Mean)` is lower."""
    folder: str | None = None
    """A folder of mask images or volumes, relative to `root`."""
    names: Names = Field(("{name}",), min_length=1)
    """Mask names in `folder`, without extension: `{name}_mask`, or several to join, such as
    `["left/{name}", "right/{name}"]` or SPM's `["c1{name}", "c2{name}"]`."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.chexmask and self.folder:
            raise ValueError("give chexmask or folder, not both")
        if not all(name.count("{name}") == 1 for name in self.names):
            raise ValueError("each of names needs {name} once, which stands for the image's name")
        return self


class DataSettings(Settings):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    format: Format = "table"
    """The layout of `root`."""
    root: str | None = None
    """The dataset's folder, on a disk or in a bucket (s3://…). The phantom needs none."""
    features: str | None = None
    """Precomputed features, relative to `root`, in place of images and a backbone: a `.npy` array in the order of
    the dataset's table, or a table with each image's id."""
    labels: Names = ()
    """What to predict: columns of 0 and 1, or one column that names each image's class. Default: all 15 for
    NIH, Wang et al.'s ten for MIMIC and CheXpert, `AD` for ADNI, `Glaucoma` for PAPILA."""
    class_column: str | None = None
    """A column of exclusive classes, even if they are numbers. `labels` may then list them, to fix their order."""
    list_column: str | None = None
    """A column that lists each image's findings, as `A|B` or `['A', 'B']`. `labels` names those to predict."""
    attributes: Names = ()
    """What to group by: `sex`, `age`, `age:40,60,80`, `sex*race`. Default: those that the dataset has."""
    image_size: Side | tuple[Side, ...] | None = None
    """The side of a network's input, or one length per axis. Default: 224, or 96 for volumes."""
    volumes: bool = False
    """The table lists NIfTI volumes. Implied by `adni` and by three lengths in `image_size`."""
    colour: bool | None = None
    """Keep red, green and blue. Default: if a sample of your own table's images has any colour."""
    equalize: bool | None = None
    """Equalise each picture's histogram. Default: if they are grey. Volumes are never equalised."""
    skip_unreadable: bool = False
    """Count and leave out missing or damaged images instead of stopping."""
    images: str | None = None
    """The folder below `root` to take images from, when it holds several copies."""
    tables: dict[str, str] = Field(default_factory=dict)
    """Tables with another name or place, relative to `root`: `{patients: ../iv/patients.csv}`."""
    join: Names = ()
    """Further tables, relative to `root`, with more columns for each image or patient of your own table."""
    one_row_per_patient: bool = False
    """Your own table has no patient ids, because no patient has two images."""
    repeats: Literal["agree", "majority", "any"] = "agree"
    """Rows that repeat an image are merged. Their labels must agree, or are positive by a majority, or if any is."""
    encoding: str = UTF8
    """The text encoding of the tables, such as `cp1252`. `--encoding` sets it too."""
    columns: dict[str, str] = Field(default_factory=dict)
    """The study's name for a column, then the table's: `{path: File, patient: MRN, sex: Gender}`."""
    label_map: dict[str, str | None] = Field(default_factory=dict)
    """The study's label, then this dataset's: `{Effusion: Pleural Effusion}`. Null if it has none."""
    recode: dict[str, dict[str, str | None]] = Field(default_factory=dict)
    """Per column, values and their groups, over the built-in tables: `{race: {PORTUGUESE: Hispanic}}`."""
    race_conflicts: Literal["missing", "drop", "first"] = "missing"
    """A MIMIC patient whose admissions disagree has no race, is excluded, or has the first one stated."""
    hispanic: Hispanic = "any-race"
    """In CheXpert, Hispanic ethnicity overrides any race, none, or (`other-races`) all but White, Black and
    Asian, who then need a stated non-Hispanic ethnicity."""
    frontal_only: bool = True
    """Exclude lateral and unknown views from MIMIC and CheXpert."""
    uncertain: Uncertain = "negative"
    """What an uncertain label (−1) becomes. `missing` leaves that label out; `drop` excludes the image."""
    age_range: tuple[float, float] = (0, 110)
    """When age is an attribute, images with an age outside this range are excluded."""
    keep_groups: dict[str, Names] = Field(default_factory=dict)
    """Per attribute or column, the only groups to keep: `{race: [White, Black, Asian]}`."""
    single_label: bool = False
    """Exclude images with more than one of the dataset's findings."""
    only_findings: Names = ()
    """Exclude images that have none of these findings."""
    cap: dict[str, NonNegativeInt] = Field(default_factory=dict)
    """Per finding, the most positive images to keep, drawn at random: `{No Finding: 10361}`."""
    one_image_per_patient: bool = False
    """Keep each patient's image with the most positive labels, the earliest on ties."""
    masks: MaskSettings = MaskSettings()
    """Lung or brain masks. An image without a good one is excluded for every method alike."""
    split: SplitSettings = SplitSettings()
    """How patients are divided into training, validation and test."""
    thin: tuple[Thinning, ...] = ()
    """Group × label cells to thin."""
    phantom: PhantomSettings = PhantomSettings()
    """The built-in cohort of `format: phantom`."""

    @model_validator(mode="before")
    @classmethod
    def _defaults_of_format(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        return DEFAULTS.get(str(given.get("format", "table")), {}) | dict(given)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not (self.labels or self.class_column) or not self.attributes:
            raise ValueError("list at least one column in labels and one in attributes")
        if len(self.labels) > MOST_LABELS:
            raise ValueError(
                f"labels lists {len(self.labels):,}; the most is {MOST_LABELS}. Keep those that matter"
            )
        attributes = [attribute_name(spec) for spec in self.attributes]
        names = Counter([*self._added_columns, *self.labels, *attributes])
        if twice := [name for name, count in names.items() if count > 1]:
            raise ValueError(f"{twice[0]!r} is listed twice or reserved. Name it otherwise, with `columns`")
        if len(self.shape) != (3 if self.volumetric else 2):
            raise ValueError("image_size takes one number, or two for X-rays and three for volumes")
        if self.volumetric and (
            self.format in ("nih", "mimic", "chexpert", "chexpert-plus") or self.masks.chexmask
        ):
            raise ValueError("X-ray datasets and CheXmask are 2D. Remove volumes or the third image_size")
        if self.features and (self.masks.chexmask or self.masks.folder):
            raise ValueError("masks need images. Remove masks or features")
        if self.colour and (self.volumetric or self.features):
            raise ValueError("only pictures have colour. Remove that setting")
        if self.class_column and (self.list_column or self.repeats != "agree"):
            raise ValueError("an image has one class, so list_column and repeats do not go with class_column")
        for name in OF_OWN_TABLE:
            if getattr(self, name) and self.format != "table":
                raise ValueError(f"{name} is for format: table")
        for cell in self.thin:
            if cell.attribute not in attributes or not (cell.label in self.labels or self.awaits_classes):
                raise ValueError(f"thin needs {cell.attribute!r} in attributes and {cell.label!r} in labels")
        return self

    @property
    def awaits_classes(self) -> bool:
        """Whether only the table can say what the labels are."""
        if self.class_column:
            return not self.labels
        return self.format == "table" and len(self.labels) == 1 and not self.list_column

    @property
    def task(self) -> Task:
        return Task.EXCLUSIVE if self.class_column else Task.MULTI_LABEL

    @property
    def _added_columns(self) -> set[str]:
        """Those that stand beside the labels and attributes, in a cohort or in predictions."""
        patterns = ("score_{}", "threshold_{}", "{} decision")
        per_label = (pattern.format(label) for label in self.labels for pattern in patterns)
        return {*OWN_COLUMNS, *per_label, *(["fold"] if self.split.folds else [])}

    @property
    def volumetric(self) -> bool:
        if self.format == "phantom":
            return self.phantom.volumes
        three_lengths = isinstance(self.image_size, tuple) and len(self.image_size) == 3
        return self.volumes or three_lengths or self.format == "adni"

    @property
    def preprocessing(self) -> Preprocessing:
        """Before any method changes it."""
        equalize = not self.volumetric and (not self.colour if self.equalize is None else self.equalize)
        channels = Channels.COLOUR if self.colour else Channels.GREY
        return Preprocessing(shape=self.shape, channels=channels, equalize=equalize)

    @property
    def shape(self) -> tuple[int, ...]:
        if isinstance(self.image_size, tuple):
            return self.image_size
        return (self.image_size or 96,) * 3 if self.volumetric else (self.image_size or 224,) * 2
