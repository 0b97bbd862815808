"""A file as a dataset: which columns are features, which is the target, and which are left out."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import pandas as pd

from eduwatch.analyze.identifiers import is_free_text, is_identifier
from eduwatch.api.dataset import Concern, Dataset
from eduwatch.api.details import Details
from eduwatch.api.rule import Label
from eduwatch.conditions import parse
from eduwatch.errors import Problem
from eduwatch.readers.numbers import is_number
from eduwatch.readers.reader import TextTable
from eduwatch.readers.type_inference import infer_column_types, read_inferred_numbers

MAX_CLASSES = 100
IDENTIFIER_NOTE = "Left out, as they only identify a row"
_COMPARISON_PATTERN = re.compile(r"[<>=]|\b(IN|BETWEEN|CONTAINS|MISSING)\b", re.IGNORECASE)


@dataclass(frozen=True)
class ColumnOptions:
    """The command's column options. Each entry is a column name or a comma-separated list."""

    target: str | None = None
    columns: Sequence[str] = ()
    without: Sequence[str] = ()
    categories: Sequence[str] = ()
    numbers: Sequence[str] = ()
    concern: Mapping[str, Concern] = field(default_factory=dict)


@dataclass(frozen=True)
class InputDataset:
    """The dataset read from a file, with its row keys and notes on automatic column handling."""

    file: str
    data: Dataset
    keys: pd.DataFrame  # Each row's line in the file, and the columns that identify it.
    notes: dict[str, str]  # The affected column names, by automatic action.
    missing_tokens: dict[str, list[str]]  # By numeric column, the words that are read as missing.
    target_columns: list[str]

    @classmethod
    def from_table(cls, table: TextTable, options: ColumnOptions) -> "InputDataset":
        """Select and convert the features and target of `table` according to `options`."""
        _require_rows(table)
        frame = infer_column_types(table)
        for name in _resolve_columns(table, options.numbers):
            frame[name] = table.read_numbers(name)
        categories = _resolve_columns(table, options.categories)
        tokens_by_column = {
            name: tokens
            for name in frame.columns
            if name not in categories and (tokens := _find_non_numeric_tokens(frame[name]))
        }
        for name, tokens in tokens_by_column.items():
            frame[name] = table.read_numbers(name, dict.fromkeys(tokens, float("nan")))
        target, target_columns = _build_target(table, frame, options.target)
        frame[categories] = table.frame[categories]
        concern = {
            name: direction
            for key, direction in options.concern.items()
            for name in _resolve_columns(table, [key])
        }

        selected, excluded = (
            _resolve_columns(table, options.columns),
            {*target_columns, *_resolve_columns(table, options.without)},
        )
        explicit_columns = {
            *selected,
            *categories,
            *concern,
            *target_columns,
            *_resolve_columns(table, options.numbers),
        }
        unusable = _find_unusable_columns(
            frame, [name for name in frame.columns if name not in explicit_columns]
        )
        keys = _build_keys(table, unusable.get(IDENTIFIER_NOTE, []))
        notes = (
            {}
            if selected
            else {reason: _exclude_names(names, excluded) for reason, names in unusable.items()}
        )
        features = _exclude_names(selected or list(frame.columns), excluded.union(*unusable.values()))
        if not features:
            raise Problem(f"{table.file} has no column left to analyze; name some with --columns.")
        for name in concern:
            if name not in features or not pd.api.types.is_numeric_dtype(frame[name]):
                raise Problem(f"--concern names '{name}', which is not among the features that are numbers.")
        notes["Words among numbers, read as missing"] = [
            f"{name} ({', '.join(tokens)})"
            for name, tokens in tokens_by_column.items()
            if name in (*features, *target_columns)
        ]
        formatted_notes = {title: ", ".join(names) for title, names in notes.items() if names}
        data = Dataset(frame[features], target, concern)
        return cls(table.file, data, keys, formatted_notes, tokens_by_column, target_columns)

    def read_test_table(self, table: TextTable, target_expression: str | None) -> "InputDataset":
        """Convert `table` to this dataset's features and types. It may lack the target."""
        _require_rows(table)
        numeric_names = list(self.data.numeric)
        frame = pd.DataFrame(
            {
                name: read_inferred_numbers(table, name, self.missing_tokens.get(name, ()))
                if name in numeric_names
                else table.get_column(name)
                for name in self.data.frame.columns
            }
        )
        has_target = any(
            table.find_column(name) and table.get_column(name).count() for name in self.target_columns
        )
        target = self._read_test_target(table, target_expression) if has_target else None
        keys = _build_keys(table, [name for name in self.keys.columns[1:] if table.find_column(name)])
        return replace(
            self, file=table.file, data=Dataset(frame, target, self.data.concern), keys=keys, notes={}
        )

    def _read_test_target(self, table: TextTable, expression: str | None) -> pd.Series | None:
        assert self.data.target is not None
        if not pd.api.types.is_numeric_dtype(self.data.target):
            return table.get_column(self.target_columns[0])
        frame = infer_column_types(table)
        for name in self.missing_tokens.keys() & self.target_columns:
            frame[table.get_column(name).name] = read_inferred_numbers(table, name, self.missing_tokens[name])
        target = _build_target(table, frame, expression)[0]
        assert target is not None
        if not pd.api.types.is_numeric_dtype(target):
            target = read_inferred_numbers(table, self.target_columns[0], ())
        # Labels of only 0 and 1 were read as boolean, though the training rows may have more.
        return target.astype(self.data.target.dtype) if target.dtype == "boolean" else target

    def binarize_target(self, event: Label) -> "InputDataset":
        """Return a copy whose target is whether the class is `event`."""
        target = self.data.target
        if target is None or (target.dtype == "boolean" and event is True):
            return self
        is_event = pd.Series(target == event, dtype="boolean", name=f"{target.name} = {event}")
        return replace(self, data=replace(self.data, target=is_event.mask(target.isna())))

    def collect_names(self) -> set[str]:
        """Return the names of the features, identifier columns and classes."""
        classes = [] if self.data.target is None else self.data.target.dropna().unique()
        return {*self.data.frame.columns, *self.keys.columns[1:], *map(str, classes)}

    def collect_categories(self) -> set[str]:
        """Return the values of the categorical features."""
        return {value for _, column in self.data.categorical.items() for value in column.dropna().unique()}

    def describe(self) -> Details:
        """Return the file name, row count, target, features and notes as details."""
        data = self.data
        columns_by_type = {
            "Numbers": list(data.numeric.columns),
            "Categories": list(data.categorical.columns),
        }
        details: Details = {"File": self.file, "Rows": len(data.frame)}
        if data.target is not None:
            details["Target"] = f"{data.target.name}, known for {data.target.count():,} rows"
        if data.concern:
            details["Concern"] = ", ".join(f"{name}={side}" for name, side in data.concern.items())
        return (
            details
            | {title: ", ".join(names) for title, names in columns_by_type.items() if names}
            | self.notes
        )


def _require_rows(table: TextTable) -> None:
    if table.frame.empty:
        raise Problem(f"{table.file} has a header but no rows; export it again.")


def _build_keys(table: TextTable, names: list[str]) -> pd.DataFrame:
    return pd.DataFrame({"line": table.line_numbers, **{name: table.get_column(name) for name in names}})


def _resolve_columns(table: TextTable, entries: Sequence[str]) -> list[str]:
    """Return the column names of `table` for `entries`, split at commas that are not part of a name."""
    names = [
        name for entry in entries for name in ([entry] if table.find_column(entry) else entry.split(","))
    ]
    return list(dict.fromkeys(str(table.get_column(name).name) for name in names))


def _exclude_names(names: list[str], excluded: set[str]) -> list[str]:
    return [name for name in names if name not in excluded]


def _find_non_numeric_tokens(column: pd.Series) -> list[str]:
    """Return the few tokens, such as "absent", in a `column` that is otherwise varied numbers."""
    if pd.api.types.is_numeric_dtype(column):
        return []
    counts = column.value_counts()
    numeric = is_number(counts.index.to_series()).to_numpy()
    varied = numeric.sum() > min(10, counts.sum() / 2)
    if varied and (~numeric).sum() <= 3 and counts[numeric].sum() >= 0.7 * counts.sum():
        return list(counts.index[~numeric])
    return []


def _find_unusable_columns(frame: pd.DataFrame, names: list[str]) -> dict[str, list[str]]:
    unusable: dict[str, list[str]] = {}
    for name in names:
        if not frame[name].count():
            unusable.setdefault("Left out, as they are empty", []).append(name)
        elif is_identifier(name, frame[name], is_first=name == frame.columns[0] and frame.shape[1] > 1):
            unusable.setdefault(IDENTIFIER_NOTE, []).append(name)
        elif is_free_text(frame[name]):
            unusable.setdefault("Left out, as text that seldom repeats", []).append(name)
    return unusable


def _build_target(
    table: TextTable, frame: pd.DataFrame, expression: str | None
) -> tuple[pd.Series | None, list[str]]:
    """Return the target for `expression`, and its source columns, which would leak it as features."""
    if expression is None:
        return None, []
    if table.find_column(expression) or not _COMPARISON_PATTERN.search(expression):
        name = str(table.get_column(expression).name)
        target, target_columns = _convert_to_classes(frame[name]), [name]
    else:
        condition = parse(expression)
        columns = {name: str(table.get_column(name).name) for name in condition.names}
        values = pd.DataFrame({name: frame[column] for name, column in columns.items()}, frame.index)
        condition.check({name: "number" if values[name].dtype.kind == "f" else "text" for name in columns})
        is_true, is_false = condition.holds(values), parse(f"NOT ({condition})").holds(values)
        target = pd.Series(is_true, frame.index, "boolean", expression).where(is_true | is_false)
        target_columns = list(columns.values())
    if not target.count():
        raise Problem(f"The target '{expression}' is empty in every row of {table.file}; choose another.")
    if target.nunique() > MAX_CLASSES:
        raise Problem(
            f"The target '{expression}' has over {MAX_CLASSES} values; "
            'choose a column of classes, or give a condition such as --target "mark < 40".'
        )
    return target, target_columns


def _convert_to_classes(column: pd.Series) -> pd.Series:
    if not pd.api.types.is_numeric_dtype(column) or (column.dropna() % 1).any() or column.abs().max() > 2**53:
        return column
    return column.astype("boolean" if column.dropna().isin([0, 1]).all() else "Int64")
