"""The `alerts` commands: list and show alerts, and record responses."""

from collections.abc import Callable
from datetime import timedelta
from pathlib import Path

import click

from eduwatch.alerts.referrals import find_enrolment, record_referral
from eduwatch.alerts.responses import (
    SNOOZE_DAYS,
    VERDICTS,
    ResponseState,
    get_related_alerts,
    record_response,
)
from eduwatch.alerts.tables import build_alerts_table
from eduwatch.audit import descriptions
from eduwatch.audit.explanation import describe_history_record
from eduwatch.cli.output import ID_RANGE, OutputFormat, add_table_options, print_line, print_table
from eduwatch.clock import get_today
from eduwatch.config.rules import REFERRAL_ORIGIN
from eduwatch.delivery.rendering import summarize_evidence
from eduwatch.errors import Problem
from eduwatch.i18n import get_translator
from eduwatch.store import alerts, audit_log
from eduwatch.store.evidence import REFERRAL_CATEGORIES
from eduwatch.workspace import Workspace


@click.group("alerts")
def alerts_command() -> None:
    """List alerts, and answer them."""


@alerts_command.command("list")
@click.option(
    "--state", type=click.Choice([*alerts.LIVE_STATES, "resolved"]), help="Only alerts in this state."
)
@click.option("--student", metavar="ID", help="Only this student's.")
@add_table_options
@click.pass_obj
def list_alerts(workspace_directory: Path, /, output_format: OutputFormat, **filters: str | None) -> None:
    """Every alert that was raised, with its newest reason."""
    with Workspace.open(workspace_directory) as workspace:
        table = build_alerts_table(workspace.store, workspace.settings)
    for column, value in filters.items():
        table = table if value is None else table[table[column] == value]
    print_table(table, output_format)


@alerts_command.command("show")
@click.argument("alert", type=ID_RANGE)
@click.pass_obj
def show_alert(workspace_directory: Path, alert: int) -> None:
    """One alert: its evidence, and every decision and answer."""
    with Workspace.open(workspace_directory) as workspace:
        store, _ = workspace.store, get_translator(workspace.settings.language)
        table = build_alerts_table(store, workspace.settings, alert)
        latest_evidence = alerts.get_latest_evidence(store, [alert]).get(alert)
        if table.empty or latest_evidence is None:
            raise Problem(f"There is no alert {alert}; `eduwatch alerts list` shows their ids.")
        history, evidence = alerts.get_history(store, alert), latest_evidence.evidence
        audit_log.append_entry(store, "view", {"alert": alert}, student=history[0].alert.student)
        for key, value in table.fillna("").iloc[0].items():
            print_line(f"{key}: {value}")
        print_line(f"condition: {evidence.condition}\n" if evidence.condition else "")
        print_line("\n".join(filter(None, summarize_evidence([evidence], workspace.settings))) + "\n")
        for record in history:
            description = describe_history_record(store, record, workspace.settings.timezone, _)
            print_line(" ".join([description, *descriptions.describe_notifications(record.alert, _)]))


@alerts_command.command("refer")
@click.argument("student")
@click.option("--note", required=True, help="What was noticed.")
@click.option(
    "--category",
    type=click.Choice(REFERRAL_CATEGORIES),
    default="other",
    show_default=True,
    help="What it is about.",
)
@click.option("--urgent", is_flag=True, help="Do not wait for the counsellor's next digest or capacity.")
@click.option("--cohort", help="Which of the student's cohorts, if their counsellors differ.")
@click.pass_obj
def refer_student(
    workspace_directory: Path, *, student: str, note: str, category: str, urgent: bool, cohort: str | None
) -> None:
    """Raise a concern about STUDENT with their counsellor."""
    with Workspace.open(workspace_directory) as workspace:
        store, settings = workspace.store, workspace.settings
        student_key, cohort = find_enrolment(store, student, cohort)
        alert_id = record_referral(store, settings, student_key, cohort, category, note, urgent=urgent)
    delivery = (
        "`eduwatch serve` sends it within a minute; without it, the next cycle does."
        if urgent
        else "The next cycle routes it to the counsellor."
    )
    print_line(f"Alert {alert_id} ({REFERRAL_ORIGIN}) is open. {delivery}")


def _add_response_command(name: str, state: ResponseState, summary: str) -> Callable[..., None]:
    """Register the subcommand `name`, with the help text `summary`, which sets alerts to `state`."""

    @alerts_command.command(
        name, help=f"{summary} This also answers the student's earlier and mailed alerts."
    )
    @click.argument("alert", type=ID_RANGE)
    @click.option("--verdict", type=click.Choice(VERDICTS), help="Whether the alert was of use.")
    @click.option("--note", help="A note to keep with the answer.")
    @click.pass_obj
    def command(
        workspace_directory: Path, alert: int, verdict: str | None, note: str | None, days: int = SNOOZE_DAYS
    ) -> None:
        with Workspace.open(workspace_directory) as workspace:
            alert_ids = [related_alert.id for related_alert in get_related_alerts(workspace.store, alert)]
            until = (
                f" until {get_today(workspace.settings) + timedelta(days=days)}" if state == "snoozed" else ""
            )
            for related_alert in record_response(
                workspace.store, workspace.settings, alert_ids, state, days=days, verdict=verdict, note=note
            ):
                print_line(f"Alert {related_alert.id} ({related_alert.origin}) is {state}{until}.")

    return command


_add_response_command("ack", "acknowledged", "Say that the student has been seen to.")
_add_response_command("dismiss", "dismissed", "Hear no more of it until its cause has gone.")
_add_response_command(
    "resolve", "resolved", "Close it. If its cause holds on a later day, it is raised anew."
)
click.option(
    "--days", type=click.IntRange(1, 365), default=SNOOZE_DAYS, show_default=True, help="For how long."
)(_add_response_command("snooze", "snoozed", "Be reminded later."))
