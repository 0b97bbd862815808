"""Load a workspace's settings and rules, and validate them against each other."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from eduwatch.api.kinds import KINDS
from eduwatch.config.loader import read_text
from eduwatch.config.roster import ROSTER
from eduwatch.config.rules import REFERRAL_ORIGIN, WrittenRule, parse_rules
from eduwatch.config.settings import SETTINGS_FILE, Settings, parse_settings
from eduwatch.errors import Problem, format_suggestion

ALL_MODEL_OUTPUTS = [output for kind in KINDS.values() for output in kind.outputs]


def read_config_files(workspace_directory: Path) -> dict[str, str]:
    """Return the text of the settings and rule files, by path relative to `workspace_directory`."""
    if not (workspace_directory / SETTINGS_FILE).exists():
        raise Problem(
            f"There is no {SETTINGS_FILE} in {workspace_directory.resolve()}; "
            "make one with `eduwatch init`, or use -w."
        )
    paths = [
        workspace_directory / SETTINGS_FILE,
        *sorted((workspace_directory / "rules").glob("[!.]*.[tT][oO][mM][lL]")),
    ]
    return {path.relative_to(workspace_directory).as_posix(): read_text(path) for path in paths}


@dataclass(frozen=True)
class WorkspaceConfig:
    """Validated settings and rules, with the source `texts` and the file of each rule."""

    texts: Mapping[str, str]
    settings: Settings
    rules: Mapping[str, WrittenRule]
    rule_files: Mapping[str, str]

    @classmethod
    def read(cls, workspace_directory: Path) -> Self:
        """Read and validate the configuration in `workspace_directory`."""
        return cls.parse(read_config_files(workspace_directory))

    @classmethod
    def parse(cls, texts: Mapping[str, str], *, historical: bool = False) -> Self:
        """Parse `texts`, keyed by relative path. `historical` marks the stored files of a past cycle."""
        settings = parse_settings(texts[SETTINGS_FILE], historical=historical)
        config = cls(
            texts, settings, *parse_rules({file: texts[file] for file in texts if file != SETTINGS_FILE})
        )
        if not historical and REFERRAL_ORIGIN in (*config.rules, *settings.models):
            raise Problem(
                f"The name '{REFERRAL_ORIGIN}' is reserved for referrals; rename that rule or model."
            )
        for name in config.rules:
            config._check_rule(name)
        return config

    def format_rule_location(self, rule: str) -> str:
        """Return the file and name of `rule`, as a prefix for error messages."""
        return f"{self.rule_files[rule]}, {rule}"

    def get_rule_models(self, rule: str) -> set[str]:
        """Return the models whose outputs `rule` references."""
        return {
            name.rpartition(".")[0] for name in self._get_referenced_names(rule)
        } & self.settings.models.keys()

    def get_rule_features(self, rule: str) -> list[str]:
        """Return the features that `rule` references directly, in declaration order."""
        names = self._get_referenced_names(rule)
        referenced_names = names | {name.partition(".")[0] for name in names}
        return [feature for feature in self.settings.features if feature in referenced_names]

    def get_origin_models(self, origin: str) -> set[str]:
        """Return the models that the rule `origin` references, or `origin` itself if it is a model."""
        return self.get_rule_models(origin) if origin in self.rules else {origin}

    def get_origin_sources(self, origin: str) -> set[str]:
        """Return the sources of the features that `origin` reads, directly or through models."""
        features = [
            *(self.get_rule_features(origin) if origin in self.rules else ()),
            *(
                name
                for model in self.get_origin_models(origin)
                for name in self.settings.get_model_features(model)
            ),
        ]
        return {source for feature in features for source in self.settings.get_feature_sources(feature)}

    def is_shadow_origin(self, origin: str) -> bool:
        """Return whether `origin` is a model with `alert = false`, or a rule on a shadow model or feature."""
        if origin in self.rules and set(self.get_rule_features(origin)) - set(self.settings.live_features):
            return True
        models = self.get_origin_models(origin)
        return not all(self.settings.models[model].alert for model in models)

    def find_failed_examples(self) -> list[str]:
        """Evaluate every rule's examples and return an error message for each that fails."""
        failures = []
        for name, rule in self.rules.items():
            for number, example in enumerate(rule.examples, 1):
                location = f"{self.format_rule_location(name)}, example {number}"
                try:
                    if rule.matches_values(example.given) != example.fires:
                        actual_result = "does not fire" if example.fires else "fires"
                        failures.append(
                            f"{location}: the rule {actual_result} for {example.given}; "
                            "correct the rule or the example."
                        )
                except Problem as error:
                    failures.append(f"{location}: {error}")
        return failures

    def _get_referenced_names(self, rule: str) -> set[str]:
        return {*self.rules[rule].condition.names, *self.rules[rule].placeholders}

    def _check_rule(self, name: str) -> None:
        rule, settings = self.rules[name], self.settings
        if name in settings.models:
            raise Problem(
                f"{self.format_rule_location(name)}: a model has this name too; rename the rule or the model."
            )
        known_names = [
            *settings.features,
            *(f"{model}.{output}" for model in settings.models for output in ALL_MODEL_OUTPUTS),
        ]
        example_names = {key for example in rule.examples for key in example.given}
        template_names = {
            placeholder for placeholder in rule.placeholders if not self._is_source_row_column(placeholder)
        }
        for key, names in (
            ("if", rule.condition.names),
            ("then", template_names),
            ("examples", example_names),
        ):
            for unknown_name in sorted(names - set(known_names)):
                raise Problem(
                    f"{self.format_rule_location(name)}.{key}: "
                    f"{self._format_unknown_name_error(unknown_name, known_names)}"
                )

    def _is_source_row_column(self, placeholder: str) -> bool:
        """Return whether `placeholder`, like `lowest_mark.course`, is a column of a feature's source row."""
        name, _, column = placeholder.partition(".")
        feature = self.settings.features.get(name)
        if not (column and feature and self.settings.has_source_row(name, column)):
            return False
        return not self.settings.get_restriction_reason(str(feature.source), column)

    def _format_unknown_name_error(self, name: str, known_names: list[str]) -> str:
        if reason := self.settings.get_restriction_reason(ROSTER, name.rpartition(".")[2]):
            return f"'{name}' {reason}, so no rule may use it; remove it."
        return f"there is no feature or model output '{name}'; {format_suggestion(name, known_names)}"
