"""The base of every record that users fill in."""

import difflib
from collections.abc import Mapping
from typing import Annotated, Any, Self

import pydantic
from pydantic import Field

from rlhf_ray.errors import UserError

Fraction = Annotated[float, Field(ge=0, le=1)]


class Settings(pydantic.BaseModel):
    """A frozen record whose validation errors are one line that a user can act on."""

    model_config = pydantic.ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        coerce_numbers_to_str=True,
    )

    def __init__(self, **values: Any) -> None:
        for name, field in type(self).model_fields.items():
            if field.default is None and values.get(name) in ("None", "none"):
                values[name] = None  # YAML knows only null
        try:
            super().__init__(**values)
        except pydantic.ValidationError as error:
            raise UserError(self._explain(error.errors()[0])) from None

    @property
    def given(self) -> dict[str, Any]:
        """The values that aren't left to their defaults."""
        return {name: value for name, value in self if name in self.model_fields_set}

    def replace(self, **changes: Any) -> Self:
        return type(self)(**self.given | changes)

    @classmethod
    def _explain(cls, error: Mapping[str, Any]) -> str:
        name = str(error["loc"][0])
        if error["type"] == "extra_forbidden":
            nearest = difflib.get_close_matches(name, cls.model_fields, n=1, cutoff=0)[0]
            return f"There is no setting {name!r}: did you mean {nearest!r}?"
        return f"The setting {name} can't be {error['input']!r}: {error['msg']}."
