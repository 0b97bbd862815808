"""A parsed condition or formula."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from types import MappingProxyType

import numpy as np
import pandas as pd

from eduwatch.conditions import type_checking
from eduwatch.conditions.columns import TypedFrame, require_name
from eduwatch.conditions.evaluation import Evaluator
from eduwatch.conditions.nodes import Node
from eduwatch.conditions.type_checking import ColumnUse, ValueType


@lru_cache(maxsize=4096)
def parse(text: str) -> "Expression":
    """Parse the condition or formula `text`. Raise `Problem`, with the column, on a syntax error."""
    from eduwatch.conditions.grammar import parse_tree  # Deferred: importing lark is slow.

    return Expression(parse_tree(text))


@dataclass(frozen=True, repr=False)
class Expression:
    """An immutable syntax tree that can be type-checked, evaluated and printed."""

    root: Node

    def __str__(self) -> str:
        return str(self.root)

    def __repr__(self) -> str:
        return f"parse({str(self)!r})"

    @property
    def uses(self) -> Mapping[str, ColumnUse]:
        """The type that each name is used as, which determines how its raw text is parsed."""
        return MappingProxyType(self._uses)

    @property
    def names(self) -> frozenset[str]:
        """The column names that the expression references."""
        return frozenset(self._uses)

    @property
    def is_condition(self) -> bool:
        """Whether the expression is boolean rather than arithmetic. A bare name may be a flag."""
        return type_checking.infer_type(self.root, {}) in ("flag", "any")

    def check(self, known: Mapping[str, ValueType]) -> None:
        """Raise `Problem` for a name that is not among `known`, or that has the wrong type for its use."""
        for name in self._uses:
            require_name(name, known)
        type_checking.check_types(self.root, known, strict=True)
        if self.is_condition:
            type_checking.require_type(self.root, "flag", known, strict=True)

    def holds(self, columns: pd.DataFrame | TypedFrame) -> np.ndarray:
        """Return a mask of the rows of `columns` where the condition is true. Unknown is False."""
        typed = columns if isinstance(columns, TypedFrame) else TypedFrame(columns)
        with np.errstate(all="ignore"):
            mask = self._create_evaluator(typed, "flag").evaluate_mask(self.root, True)
        return mask if np.ndim(mask) else np.full(len(typed.frame), mask, dtype=bool)

    def values(self, columns: pd.DataFrame) -> pd.Series:
        """Evaluate each row of `columns` as a float. A condition is 1 or 0; division by zero is NaN."""
        with np.errstate(all="ignore"):
            numbers = self._create_evaluator(TypedFrame(columns), "number").evaluate_value(self.root).values
        finite = np.where(np.isfinite(numbers), numbers, np.nan)
        return pd.Series(np.broadcast_to(finite, len(columns)), columns.index, dtype=float)

    @cached_property
    def _uses(self) -> dict[str, ColumnUse]:
        ordered = type_checking.find_ordered_names(self.root)
        uses = type_checking.infer_uses(self.root).items()
        return {name: "order" if use == "any" and name in ordered else use for name, use in uses}

    @cached_property
    def _checked_signatures(self) -> set[tuple[ValueType, ...]]:
        """A cache of the type signatures that passed type checking; a rule usually has only one."""
        return set()

    def _create_evaluator(self, frame: TypedFrame, result_type: ValueType) -> Evaluator:
        columns = {name: frame.get_column(name) for name in self._uses}
        column_types = {name: column.type for name, column in columns.items()}
        if (signature := (result_type, *column_types.values())) not in self._checked_signatures:
            type_checking.check_types(self.root, column_types, strict=False)
            type_checking.require_type(self.root, result_type, column_types, strict=False)
            self._checked_signatures.add(signature)
        return Evaluator(columns)
