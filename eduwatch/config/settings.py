"""The top-level model of eduwatch.toml."""

from datetime import date, datetime
from functools import cached_property
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, Field, ValidationInfo, field_validator, model_validator

from eduwatch.conditions.type_checking import ColumnUse
from eduwatch.config.behaviours import get_topic_key
from eduwatch.config.data import DataSettings
from eduwatch.config.field_types import Address, Addresses, Condition, Days, Names, Seconds
from eduwatch.config.loader import Section, parse_toml
from eduwatch.config.mail import MailSettings
from eduwatch.errors import format_suggestion

SETTINGS_FILE = "eduwatch.toml"
TRIAL_OPERATOR = "operator@localhost"
_CRON_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


def _validate_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or len(url.split()) != 1:
        raise ValueError("this is not a web address; write one like https://eduwatch.example.edu.")
    return url.strip()


WebAddress = Annotated[str, AfterValidator(_validate_url)]


class ModelSettings(Section):
    """`[models.NAME]`: an algorithm with its parameters and resource limits."""

    plugin: str
    features: Names | None = None
    params: dict[str, Any] = {}
    outcome: Condition | None = None
    timeout: Seconds = 600
    memory_gb: float | None = Field(default=None, gt=0)
    share: float | None = Field(default=None, gt=0, le=1)
    initial_share: float | None = Field(default=None, gt=0, le=1)
    ramp_up: Annotated[Days, Field(ge=1)] = 84
    relative: bool = False
    fallback_for: str | None = None
    names: list[str] = []
    alert: bool = True

    @model_validator(mode="after")
    def _check_initial_share(self) -> Self:
        if self.initial_share and self.initial_share > (self.share or 0):
            raise ValueError(
                f"initial_share = {self.initial_share} needs a `share` at least as large; set one."
            )
        return self

    def get_share(self, term_day: int | None) -> float | None:
        """Return the share on `term_day`, linear from `initial_share` on day 0 to `share` at `ramp_up`."""
        if self.share is None or self.initial_share is None or term_day is None or term_day >= self.ramp_up:
            return self.share
        return self.initial_share + (self.share - self.initial_share) * max(term_day, 0) / self.ramp_up


class AlertSettings(Section):
    """`[alerts]`: the operator, capacity, delegation and alert timing."""

    operator: Address | None = None
    capacity: int = Field(default=10, ge=0)
    capacity_for: dict[Address, Annotated[int, Field(ge=0)]] = {}
    cover: dict[Address, Address] = {}
    resolve_after: Days = 21
    remind_after: Annotated[Days, Field(ge=1)] = 7

    @model_validator(mode="after")
    def _reject_cover_cycles(self) -> Self:
        for address in self.cover:
            if self.resolve_delegate(address) in self.cover:
                raise ValueError(f"the cover for {address} goes in a circle; name somebody who is not away.")
        return self

    def get_capacity(self, address: str) -> int:
        """Return the capacity of `address`: its entry in `capacity_for`, or else `capacity`."""
        return self.capacity_for.get(address, self.capacity)

    def resolve_delegate(self, address: str) -> str:
        """Return the end of the `cover` chain that starts at `address`; `address` if it has no cover."""
        for _ in self.cover:
            address = self.cover.get(address, address)
        return address


class NotifierSettings(Section):
    """`[notifiers.NAME]`: an additional delivery channel for digests."""

    plugin: str
    to: Addresses = []
    params: dict[str, Any] = {}


class ConsoleSettings(Section):
    """`[console]`: authentication for the web console."""

    link_lifetime: Days = 14
    trusted_header: str | None = None


class RetentionSettings(Section):
    """`[keep]`: retention periods in days; None means indefinitely."""

    events: Days | None = None
    snapshots: Days | None = None
    results: Days | None = None


class Settings(DataSettings):
    """All settings in eduwatch.toml."""

    timezone: str = "UTC"
    language: Literal["en", "zh"] = "en"
    schedule: str = "0 6 * * *"
    cycle_timeout: Seconds = 4 * 3600
    url: WebAddress | None = None
    auditors: Addresses = []
    managers: Addresses = []
    breaks: list[tuple[date, date]] = []
    keep: RetentionSettings = Field(default_factory=RetentionSettings)
    heartbeat: WebAddress | None = None
    cluster: str | None = None
    models: dict[str, ModelSettings] = {}
    alerts: AlertSettings = Field(default_factory=AlertSettings)
    mail: MailSettings = Field(default_factory=MailSettings)
    notifiers: dict[str, NotifierSettings] = {}
    console: ConsoleSettings = Field(default_factory=ConsoleSettings)

    @field_validator("timezone")
    @classmethod
    def _validate_timezone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError(
                f"there is no zone '{name}'; {format_suggestion(name, available_timezones())}"
            ) from None
        return name

    @field_validator("schedule")
    @classmethod
    def _validate_schedule(cls, schedule: str, info: ValidationInfo) -> str:
        schedule = _CRON_ALIASES.get(schedule.strip().lower(), schedule)
        # cronsim reads the first of six fields as seconds. A past cycle's stored settings may have six.
        if len(schedule.split()) > 5 and not (info.context or {}).get("historical"):
            raise ValueError(
                f'"{schedule}" has {len(schedule.split())} fields, but a cron schedule has 5 (minute, hour,'
                ' day, month, weekday); "0 6 * * 1-5" is 06:00 on weekdays.'
            )
        try:
            next(CronSim(schedule, datetime(2000, 1, 1)))
        except (CronSimError, StopIteration) as error:
            cause = str(error).lower() or "it matches no date"
            raise ValueError(
                f'"{schedule}" is not a cron schedule ({cause}); "0 6 * * 1-5" is 06:00 on weekdays.'
            ) from None
        return schedule

    @field_validator("breaks")
    @classmethod
    def _validate_breaks(cls, breaks: list[tuple[date, date]]) -> list[tuple[date, date]]:
        for start_date, end_date in breaks:
            if end_date < start_date:
                raise ValueError(
                    f"the break from {start_date} ends before it begins; put its first day first."
                )
        return breaks

    @field_validator("keep", mode="before")
    @classmethod
    def _expand_retention_shorthand(cls, raw_value: Any) -> Any:
        return (
            dict.fromkeys(RetentionSettings.model_fields, raw_value)
            if isinstance(raw_value, str)
            else raw_value
        )

    @model_validator(mode="after")
    def _check_model_references(self) -> Self:
        for name, model in self.models.items():
            for feature in model.features or ():
                if feature not in self.features:
                    hint = format_suggestion(feature, self.features)
                    raise ValueError(f"models.{name} reads '{feature}', which is no feature; {hint}")
            if model.outcome and not self.outcome:
                raise ValueError(
                    f"models.{name}.outcome replaces `when` in [outcome], which is not set; add it."
                )
            if model.fallback_for not in (None, *(other_models := self.models.keys() - {name})):
                hint = format_suggestion(str(model.fallback_for), other_models)
                raise ValueError(
                    f"models.{name}.fallback_for = '{model.fallback_for}' is no other model; {hint}"
                )
        return self

    @model_validator(mode="after")
    def _check_delivery_settings(self) -> Self:
        if not (self.mail.details or self.url):
            raise ValueError("with details = false a digest is only a link; set url, or remove details.")
        for name in self.notifiers.keys() & {"smtp", "trial"}:
            raise ValueError(f"notifiers.{name} uses the reserved name of a mail channel; rename it.")
        return self

    @property
    def operator(self) -> str | None:
        """The recipient of faults and unassigned students. File delivery has a default address."""
        return self.alerts.operator or (None if self.mail.host else TRIAL_OPERATOR)

    @property
    def channel(self) -> str:
        """The active mail channel: "smtp", or "trial" for file delivery."""
        return "smtp" if self.mail.host else "trial"

    @property
    def primary_channels(self) -> set[str]:
        """The channels that count as notifying a recipient. "trial" counts until `mail.host` is set."""
        return {"smtp", self.channel}

    @cached_property
    def topics(self) -> dict[str, object]:
        """A key for each feature, equal for features that restate each other."""
        keys = {
            name: get_topic_key(feature, self.sources.get(str(feature.source)))
            for name, feature in self.features.items()
        }
        return {
            name: frozenset(keys[input_name] for input_name in self.get_input_features(name))
            for name in self.features
        }

    def get_model_features(self, model: str) -> list[str]:
        """Return the distinct input features of `model`; by default, `live_features`."""
        return list(dict.fromkeys(self.models[model].features or self.live_features))

    @property
    def outcome_uses(self) -> list[tuple[str, ColumnUse]]:
        """The (column, use) pairs of the workspace's outcome, and of each model's own."""
        conditions = [model.outcome for model in self.models.values() if model.outcome]
        return [*super().outcome_uses, *(use for condition in conditions for use in condition.uses.items())]

    def get_label(self, feature: str) -> str:
        """Return the `label` of `feature`, or else a label derived from its name."""
        feature_settings = self.features.get(feature)
        return (feature_settings and feature_settings.label) or feature.replace("_", " ").capitalize()

    def is_on_break(self, as_of: date) -> bool:
        """Return whether `as_of` is within one of `breaks`, inclusive."""
        return any(start_date <= as_of <= end_date for start_date, end_date in self.breaks)


def parse_settings(text: str, *, historical: bool = False) -> Settings:
    """Parse `text` as eduwatch.toml. `historical` marks the stored settings of a past cycle."""
    return parse_toml(text, Settings, SETTINGS_FILE, context={"historical": historical})
