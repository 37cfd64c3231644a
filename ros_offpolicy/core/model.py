"""The base of every block of settings: unknown keys are errors, and errors read as sentences."""

from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from ros_offpolicy.core.errors import SettingsError, suggest

M = TypeVar("M", bound=BaseModel)


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="wrap")
    @classmethod
    def _with_hints(cls, values: Any, handler: Callable[[Any], Any]) -> Any:
        if isinstance(values, dict):  # `hyperparameters:` with all its lines commented out reads as null
            blocks = {key for key, field in cls.model_fields.items() if field.default_factory}
            values = {key: value for key, value in values.items() if value is not None or key not in blocks}
        try:
            return handler(values)
        except ValidationError as error:
            for problem in error.errors():
                if problem["type"] == "extra_forbidden":
                    raise ValueError(cls.explain_unknown(str(problem["loc"][-1]))) from error
            raise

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
