"""The base of every block of settings: unknown keys are errors, and errors read as sentences."""

from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from ros_offpolicy.core.errors import SettingsError, suggest

M = TypeVar("M", bound=BaseModel)


class Model(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: Any) -> Any:
        return cls.checked(values)

    @classmethod
    def checked(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        for key in values:
            if key not in cls.model_fields:
                raise ValueError(cls.explain_unknown(str(key)))
        # `hyperparameters:` with all its lines commented out reads as null.
        kept = {k: v for k, v in values.items() if v is not None or cls.model_fields[k].default_factory is None}
        return cls.prepare(kept)

    @classmethod
    def prepare(cls, values: dict[str, Any]) -> dict[str, Any]:
        return values

    @classmethod
    def explain_unknown(cls, key: str) -> str:
        return f"unknown setting '{key}'{suggest(key, cls.model_fields)}"


def explain(error: ValidationError, prefix: str = "") -> str:
    """Each problem as `dotted.name: what is wrong`."""
    problems: dict[str, str] = {}
    for problem in error.errors():
        where = ".".join(str(part) for part in (prefix, *problem["loc"]) if part != "")
        text = problem["msg"].removeprefix("Value error, ")
        if problem["type"] not in ("value_error", "missing"):
            text += f" (got {repr(problem['input'])[:80]})"
        problems.setdefault(where, f"{where}: {text}" if where else text)
    return "; ".join(list(problems.values())[:5])


def validate(model: type[M], values: Any, prefix: str = "") -> M:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        raise SettingsError(explain(error, prefix)) from error
