"""`[features.NAME]`: how one value per student is computed."""

from typing import Literal, Self

from pydantic import Field, model_validator

from eduwatch.api.dataset import Concern
from eduwatch.config.field_types import Condition, Days, ParsedExpression
from eduwatch.config.loader import Section

# Any other value of `aggregate` names a function from the hook `register_aggregates`.
CORE_AGGREGATES = (
    "last",
    "count",
    "sum",
    "mean",
    "min",
    "max",
    "distinct",
    "active_days",
    "days_since",
    "share",
)
_NUMERIC_AGGREGATES = ("sum", "mean", "min", "max")


class FeatureSettings(Section):
    """`[features.NAME]`: an aggregate over a source, or a formula over other features."""

    source: str | None = None
    formula: ParsedExpression | None = None
    aggregate: str = "last"
    column: str | None = None
    where: Condition | None = None
    window: Days | None = None
    offset: Days = 0
    by: Literal["course"] | None = None
    relative: bool = False
    type: Literal["number", "category"] | None = None
    concern: Concern | None = None
    min_difference: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    auxiliary: bool = False
    label: str | None = None
    shadow: bool = False

    @model_validator(mode="after")
    def _check_key_combination(self) -> Self:
        if (self.source is None) == (self.formula is None):
            raise ValueError("a feature has either a `source` or a `formula`; give it one.")
        if self.type == "category" and (self.formula or self.relative or self.by or self.aggregate != "last"):
            raise ValueError(
                'type = "category" requires aggregate = "last", without `formula`, `relative` or `by`; '
                "remove `type`."
            )
        if self.formula is None:
            self._check_aggregate()
        elif invalid_keys := sorted(
            self.model_fields_set & {"aggregate", "column", "where", "window", "offset"}
        ):
            raise ValueError(f"a formula reads other features, not rows; remove `{invalid_keys[0]}`.")
        return self

    def _check_aggregate(self) -> None:
        if self.column is None and self.aggregate in ("last", "distinct", *_NUMERIC_AGGREGATES):
            raise ValueError(f'aggregate = "{self.aggregate}" needs a column; set `column`.')
        if self.aggregate == "share" and self.where is None:
            raise ValueError('aggregate = "share" is the share of rows that meet a condition; set `where`.')
        if self.window == 0:
            raise ValueError('window must be at least "1d", got "0d".')

    @property
    def uses_plugin(self) -> bool:
        """Whether `aggregate` is a plugin's function."""
        return self.aggregate not in CORE_AGGREGATES

    @property
    def reads_numbers(self) -> bool:
        """Whether `aggregate` computes with the values of `column`."""
        return self.aggregate in _NUMERIC_AGGREGATES or self.uses_plugin

    @property
    def is_sensitive_to_missing_rows(self) -> bool:
        """Whether missing recent rows move this feature in the direction of concern."""
        return self.aggregate == "days_since" or (self.window is not None and self.concern == "low")
