"""The roster, outcome, source and feature settings together: their dependencies and consistency."""

import re
from collections.abc import Iterator
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Self

from pydantic import model_validator

from eduwatch.conditions.type_checking import ColumnUse
from eduwatch.config.connectors import ConnectorSettings
from eduwatch.config.features import FeatureSettings
from eduwatch.config.loader import Section
from eduwatch.config.roster import ROSTER, OutcomeSettings, RosterSettings
from eduwatch.config.sources import (
    DEFAULT_STALE_AFTER,
    SourceSettings,
)
from eduwatch.errors import format_suggestion
from eduwatch.formatting import normalize_name


class DataSettings(Section):
    """The settings that importing and feature computation need."""

    connectors: dict[str, ConnectorSettings] = {}
    roster: RosterSettings
    outcome: OutcomeSettings | None = None
    sources: dict[str, SourceSettings] = {}
    features: dict[str, FeatureSettings] = {}

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        self._check_names()
        self._check_connector_references()
        self._check_references()
        self._check_restricted_columns()
        return self

    @property
    def feature_sources(self) -> list[str]:
        """The distinct sources that features read, in declaration order."""
        return list(dict.fromkeys(feature.source for feature in self.features.values() if feature.source))

    @property
    def outcome_uses(self) -> list[tuple[str, ColumnUse]]:
        """The (column, use) pairs that outcome conditions read from the source of `outcome`."""
        return self.outcome.uses if self.outcome else []

    @cached_property
    def live_features(self) -> list[str]:
        """The features without `shadow`, except formulas that depend on one with it."""
        shadow_names: set[str] = set()
        for name in self.sort_features_topologically():
            feature = self.features[name]
            if feature.shadow or (feature.formula and feature.formula.names & shadow_names):
                shadow_names.add(name)
        return [name for name in self.features if name not in shadow_names]

    def sort_features_topologically(self) -> list[str]:
        """Return the feature names, each after the dependencies of its formula."""
        dependencies = {
            name: sorted(f.formula.names) if f.formula else [] for name, f in self.features.items()
        }
        return list(TopologicalSorter(dependencies).static_order())

    def get_input_features(self, feature: str) -> set[str]:
        """Return the non-formula features that `feature` depends on; itself, if it has no formula."""
        return set(self._input_features[feature])

    @cached_property
    def _input_features(self) -> dict[str, set[str]]:
        inputs: dict[str, set[str]] = {}
        for name in self.sort_features_topologically():
            formula = self.features[name].formula
            inputs[name] = {each for other in formula.names for each in inputs[other]} if formula else {name}
        return inputs

    @cached_property
    def course_features(self) -> list[str]:
        """The features that are computed per course: those with `by`, and formulas that read one."""
        names: list[str] = []
        for name in self.sort_features_topologically():
            feature = self.features[name]
            if not feature.formula.names.isdisjoint(names) if feature.formula else feature.by:
                names.append(name)
        return names

    def is_share_feature(self, name: str) -> bool:
        """Return whether the feature `name` is a fraction of 1, which is displayed as a percentage."""
        feature = self.features[name]
        if feature.formula:
            return not feature.relative and str(feature.formula).endswith("/ 100")
        source = self.sources.get(str(feature.source))
        is_attendance = (
            source and source.kind == "attendance" and normalize_name(feature.column or "") == "attended"
        )
        return not feature.relative and bool(
            feature.aggregate == "share" or (is_attendance and feature.aggregate == "mean")
        )

    def has_source_row(self, name: str, column: str) -> bool:
        """Return whether the feature `name` selects one row or course whose `column` a rule can quote."""
        feature = self.features[name]
        if column == "course" and name in self.course_features:
            return feature.concern is not None
        return feature.source is not None and feature.aggregate in ("min", "max", "last", "count")

    def get_feature_sources(self, feature: str) -> set[str]:
        """Return the sources that `feature` reads, directly or through formulas."""
        return {str(self.features[name].source) for name in self.get_input_features(feature)}

    def get_stale_after(self, source: str) -> int | None:
        """Return the days without a new row after which `source` is stale, or None for never."""
        stale_after = self.sources[source].stale_after if source != ROSTER else "never"
        if stale_after is None:
            features = [feature for feature in self.features.values() if feature.source == source]
            # Staleness moves windows and freezes alerts, so only live features decide it, if any.
            features = [feature for feature in features if not feature.shadow] or features
            is_sensitive = self.sources[source].kind_spec.is_event_log and any(
                feature.is_sensitive_to_missing_rows for feature in features
            )
            return DEFAULT_STALE_AFTER if is_sensitive else None
        return None if stale_after == "never" else stale_after

    def get_column_use(self, name: str) -> ColumnUse:
        """Return the type that feature `name` reads its `column` as; "any" means infer from the values."""
        feature = self.features[name]
        if feature.aggregate != "last":
            return "number" if feature.reads_numbers else "text"
        if feature.type is not None:
            return "text" if feature.type == "category" else "number"
        used_in_arithmetic = any(
            f.formula and f.formula.uses.get(name) == "number" for f in self.features.values()
        )
        return "number" if feature.concern or feature.relative or feature.by or used_in_arithmetic else "any"

    def get_feature_uses(self, name: str) -> list[tuple[str, ColumnUse]]:
        """Return the (column, use) pairs that feature `name` reads from its source."""
        feature = self.features[name]
        column_uses = [(feature.column, self.get_column_use(name))] if feature.column else []
        return [*column_uses, *(feature.where.uses.items() if feature.where else ())]

    def get_source_uses(self, source: str) -> Iterator[tuple[str, ColumnUse]]:
        """Yield the (column, use) pairs that features and the outcome read from `source`."""
        for name, feature in self.features.items():
            if feature.source == source:
                yield from self.get_feature_uses(name)
        if self.outcome and self.outcome.source == source:
            yield from self.outcome_uses

    def get_restriction_reason(self, source: str, column: str) -> str | None:
        """Return the reason why features and rules may not read `column` of `source`, or None."""
        reasons = dict.fromkeys(self.roster.protected, "is protected")
        if source == ROSTER and self.outcome and self.outcome.source == ROSTER:
            reasons |= {name: "is part of the outcome" for name, _ in self.outcome_uses}
        if source == ROSTER:
            id_columns = self.roster.student if len(self.roster.student) == 1 else []
            reasons |= dict.fromkeys(
                [*id_columns, *self.roster.name, *self.roster.contact], "identifies a student"
            )
        if source == ROSTER and self.roster.left:
            reasons[self.roster.left] = "says when a student left"
        # A roster's file may serve as a source too, under any name.
        if source in self.sources and self.roster.path and self.sources[source].path == self.roster.path:
            return self.get_restriction_reason(ROSTER, column)
        return next(
            (reason for name, reason in reasons.items() if normalize_name(name) == normalize_name(column)),
            None,
        )

    def _check_names(self) -> None:
        for name in self.sources:
            if name.casefold() == ROSTER or not re.fullmatch(r"[\w-]{1,64}", name):
                raise ValueError(f"a source cannot be called '{name}'; choose a word other than 'roster'.")
        for name in self.features:
            if name in ("student", "cohort") or not re.fullmatch(r"[^.`{}\x00-\x1f]+", name):
                raise ValueError(
                    f"a feature cannot be called '{name}'; choose another name, with no . ` or {{."
                )

    def _check_connector_references(self) -> None:
        connectors = {f"sources.{name}": source.connector for name, source in self.sources.items()}
        for location, connector in {ROSTER: self.roster.connector, **connectors}.items():
            if connector and connector not in self.connectors:
                hint = format_suggestion(connector, self.connectors)
                raise ValueError(f"{location} reads '{connector}', which is not in [connectors]; {hint}")

    def _check_references(self) -> None:
        sources_by_location = {f"features.{name}": feature.source for name, feature in self.features.items()}
        for location, source in (
            sources_by_location | ({"outcome": self.outcome.source} if self.outcome else {})
        ).items():
            if source is not None and source != ROSTER and source not in self.sources:
                hint = format_suggestion(source, [ROSTER, *self.sources])
                raise ValueError(f"{location} reads '{source}', which is no source; {hint}")
        for name, feature in self.features.items():
            for dependency in sorted(feature.formula.names - set(self.features)) if feature.formula else ():
                hint = format_suggestion(dependency, self.features)
                raise ValueError(f"features.{name} reads '{dependency}', which is no feature; {hint}")
        self._check_kind_references()
        try:
            self.sort_features_topologically()
        except CycleError as error:
            cycle = " → ".join(reversed(error.args[1]))
            raise ValueError(f"formulas go in a circle ({cycle}); give one of them a source.") from None

    def _check_kind_references(self) -> None:
        for name, feature in self.features.items():
            source = self.sources.get(str(feature.source))
            if source and source.kind == "assignments":
                raise ValueError(
                    f"features.{name} reads assignments, which have no students; read coursework."
                )
            if feature.by and feature.source and not (source and source.course):
                raise ValueError(
                    f'features.{name} has by = "course", but {feature.source} has no `course`; '
                    "set `kind` and `course` there, or remove `by`."
                )

    def _check_restricted_columns(self) -> None:
        for name, source_settings in self.sources.items():
            for column in (
                column for columns in source_settings.column_mapping.values() for column in columns
            ):
                if reason := self.get_restriction_reason(name, column):
                    raise ValueError(f"sources.{name} maps '{column}', which {reason}; remove that key.")
        for name, feature in self.features.items():
            for column, _ in self.get_feature_uses(name):
                if reason := self.get_restriction_reason(str(feature.source), column):
                    raise ValueError(
                        f"features.{name} reads '{column}', which {reason}; remove that feature."
                    )
            # Counting student ids is safe; an aggregate that returns their values would expose them.
            source = self.sources.get(str(feature.source))
            reads_id = source and list(map(normalize_name, source.student)) == [
                normalize_name(feature.column or "")
            ]
            if reads_id and (feature.aggregate == "last" or feature.reads_numbers):
                raise ValueError(f"features.{name} identifies a student; remove that feature.")
