"""The interface of a notifier, which delivers messages."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict


@dataclass(frozen=True)
class MessageAlert:
    """One alert in a digest.

    Attributes
    ----------
    id : int
        The id that the `alerts` commands take.
    cohort, origin : str
        The student's cohort, and the rule or model that raised the alert.
    reason : str
        One line, in the workspace's language.
    urgent : bool
        Whether the rule is urgent.
    values : mapping of str to JSON value
        The values behind `reason`, by feature or model output.
    """

    id: int
    cohort: str
    origin: str
    reason: str
    urgent: bool
    values: Mapping[str, Any]


@dataclass(frozen=True)
class MessageStudent:
    """One student in a digest.

    Attributes
    ----------
    id : str
        The school's id of the student.
    name : str or None
        The name on the roster.
    status : str
        Why the digest names the student, such as "new", "urgent" or "reminder".
    alerts : sequence of MessageAlert
        The alerts that the digest reports.
    """

    id: str
    name: str | None
    status: str
    alerts: Sequence[MessageAlert]


@dataclass(frozen=True)
class Message:
    """A rendered digest or notice for one recipient.

    Attributes
    ----------
    recipient, subject : str
        The recipient's address and the subject line.
    text, html : str
        The body. It names students, and its links sign the recipient in.
    summary : str
        A count and an unsigned link, safe for a shared channel.
    message_id : str
        An identifier that is stable across retries.
    students : sequence of MessageStudent, default=()
        The students that the body names, in order. Empty for a notice, and if `mail.details` is false.
    """

    recipient: str
    subject: str
    text: str
    html: str
    summary: str
    message_id: str
    students: Sequence[MessageStudent] = ()


class DeliveryError(Exception):
    """Raised by a notifier when a message is not accepted.

    Parameters
    ----------
    reason : str
        The error message.
    permanent : bool, default=False
        If True, the message is not retried.
    outage : bool, default=False
        If True, the error is not specific to this message, and the rest of the batch is not attempted.
    """

    def __init__(self, reason: str, *, permanent: bool = False, outage: bool = False) -> None:
        super().__init__(reason)
        self.permanent = permanent
        self.outage = outage


class Notifier(BaseModel):
    """Base class of notifiers. Its pydantic fields are its settings; `name` selects it in the settings."""

    model_config = ConfigDict(extra="forbid")

    name: ClassVar[str]

    @abstractmethod
    def send(self, message: Message) -> None:
        """Send `message`. Return once it is accepted, or raise `DeliveryError`."""

    def check(self) -> None:
        """Raise `DeliveryError` if sending would fail, without sending anything."""

    def close(self) -> None:
        """Release any open connection. Called after each batch."""
