"""The base of every typed section of a study file."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from fairscale_ray.common.errors import InputError, suggest


class Settings(BaseModel):
    """A docstring under a field is its entry in the study-file reference."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, Mapping) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}. {suggest(str(key), cls.model_fields)}")
        return given

    def stated(self, exclude: set[str] | None = None) -> dict[str, Any]:
        """The settings that differ from their defaults. Results are named by these, so a new setting renames none."""
        return self.model_dump(mode="json", exclude_defaults=True, exclude=exclude)

    @classmethod
    def parse(cls, given: Any) -> Self:
        """Validate what a user wrote."""
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise InputError(describe(error)) from None


def describe(error: ValidationError) -> str:
    """One line per problem: the dotted key, then what is wrong with it."""
    lines = []
    for problem in error.errors():
        key = ".".join(str(part) for part in problem["loc"])
        message = problem["msg"].removeprefix("Value error, ")
        if problem["type"] not in ("value_error", "missing"):
            message += f", not {problem['input']!r:.60}"
        lines.append(f"{key}: {message}" if key else message)
    return "\n".join(lines)
