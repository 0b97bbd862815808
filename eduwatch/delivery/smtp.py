"""Send email over SMTP, reusing one connection for a batch."""

import base64
import contextlib
import smtplib
import ssl
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from pydantic import PrivateAttr

from eduwatch.api.notifiers import DeliveryError, Message, Notifier
from eduwatch.config.mail import MailSettings, split_sender
from eduwatch.delivery.credentials import create_ssl_context, fetch_access_token, read_secret
from eduwatch.delivery.mime import compose_email
from eduwatch.delivery.smtp_errors import (
    SmtpReplyError,
    SmtpStage,
    classify_reply,
    get_root_cause,
    make_connection_error,
    make_outage_error,
)

_AUTH_CONTINUE = 334
# RFC 5321, 4.5.3.2.6: the server may already be delivering the message, so an earlier timeout duplicates it.
DATA_TIMEOUT_SECONDS = 600.0


class SmtpNotifier(Notifier):
    """Sends email through a mail server."""

    name = "smtp"

    mail: MailSettings
    """The keys of `[mail]`."""
    root: Path = Path()
    """The directory that the files named in `mail` are relative to."""

    _connection: smtplib.SMTP | None = PrivateAttr(default=None)

    def send(self, message: Message) -> None:
        """Send `message`, connecting if necessary. Raise `DeliveryError` on failure."""
        content = compose_email(message, self.mail.sender)
        previous_connection = self._connection
        connection = self._begin_message()
        try:
            self._transmit_message(connection, message.recipient, content)
        except SmtpReplyError as error:
            if error.code >= 500 or connection is not previous_connection:
                raise
            # A 4xx reply on a reused connection may be a per-connection limit, such as NetEase's 450 RP:DRC.
            self.close()
            self._transmit_message(self._begin_message(), message.recipient, content)

    def check(self) -> None:
        """Connect, authenticate and issue MAIL FROM, without sending a message."""
        self._begin_message()
        self.close()

    def close(self) -> None:
        """Send QUIT and close the connection, if one is open."""
        if self._connection:
            with contextlib.suppress(OSError):
                self._connection.quit()
        self._disconnect()

    def _begin_message(self) -> smtplib.SMTP:
        # Servers end a connection that has idled, carried many messages or outlived its token.
        # No part of this message has been sent yet, so reconnecting cannot duplicate it.
        if self._connection:
            with contextlib.suppress(DeliveryError):
                return self._send_mail_command(self._connection)
        return self._send_mail_command(self._connect())

    def _send_mail_command(self, connection: smtplib.SMTP) -> smtplib.SMTP:
        with self._handle_errors("sender"):
            _require_success(connection.docmd("MAIL", f"FROM:<{split_sender(self.mail.sender)[1]}>"))
        return connection

    def _transmit_message(self, connection: smtplib.SMTP, recipient: str, content: bytes) -> None:
        """Send RCPT for `recipient` and DATA with `content`, on a `connection` that has accepted MAIL."""
        with self._handle_errors("recipient"):
            _require_success(connection.docmd("RCPT", f"TO:<{recipient}>"))
        with self._handle_errors("message"), _extend_timeout(connection, DATA_TIMEOUT_SECONDS):
            _require_success(connection.data(content))

    @cached_property
    def _ssl_context(self) -> ssl.SSLContext:
        return create_ssl_context(self.mail, self.root)

    def _connect(self) -> smtplib.SMTP:
        mail = self.mail
        if not mail.host:
            raise make_outage_error("No mail server is set; add host to [mail].")
        with self._handle_errors("connection"):
            if mail.security == "tls":
                self._connection = smtplib.SMTP_SSL(
                    mail.host, mail.port, timeout=mail.timeout, context=self._ssl_context
                )
            else:
                self._connection = smtplib.SMTP(mail.host, mail.port, timeout=mail.timeout)
            self._connection.ehlo_or_helo_if_needed()
            if mail.security == "starttls":
                self._start_tls(self._connection)
        if mail.user:
            with self._handle_errors("login"):
                self._log_in(self._connection, mail.user)
        return self._connection

    def _start_tls(self, connection: smtplib.SMTP) -> None:
        if not connection.has_extn("starttls"):
            raise make_outage_error(
                f"{self._server_label} does not offer STARTTLS; check port and security in [mail] "
                '("none" suits only a relay on this machine or a network that you trust).'
            )
        connection.starttls(context=self._ssl_context)
        connection.ehlo_or_helo_if_needed()

    def _log_in(self, connection: smtplib.SMTP, user: str) -> None:
        """Authenticate as `user`. AUTH is implemented here because `smtplib` accepts only ASCII passwords."""
        mechanism = self._select_mechanism(connection)
        if oauth := self.mail.oauth:
            token = fetch_access_token(oauth, self.root, self._ssl_context, self.mail.timeout)
            # A server that rejects a token sends an error challenge, and expects an empty response.
            initial_response, *responses = f"user={user}\1auth=Bearer {token}\1\1", ""
        else:
            password = read_secret("password", self.mail.password_file, self.root)
            initial_response, *responses = (
                [f"\0{user}\0{password}"] if mechanism == "PLAIN" else [user, password]
            )
        reply = connection.docmd("AUTH", f"{mechanism} {_encode_base64(initial_response)}")
        for response in responses:
            if reply[0] == _AUTH_CONTINUE:
                reply = connection.docmd(_encode_base64(response))
        _require_success(reply)

    def _select_mechanism(self, connection: smtplib.SMTP) -> str:
        offered = connection.esmtp_features.get("auth", "").upper().split()
        for mechanism in ["XOAUTH2"] if self.mail.oauth else ["PLAIN", "LOGIN"]:
            if mechanism in offered:
                return mechanism
        if self.mail.oauth:
            raise make_outage_error(
                f"{self._server_label} does not offer XOAUTH2; remove [mail.oauth] and use a password."
            )
        raise make_outage_error(
            f"{self._server_label} offers no password login; set up [mail.oauth], or remove user from [mail]."
        )

    @contextlib.contextmanager
    def _handle_errors(self, stage: SmtpStage) -> Iterator[None]:
        """Convert a failure at `stage` to `DeliveryError`, and reset or close the connection."""
        try:
            yield
        except (OSError, DeliveryError) as error:
            delivery_error = self._classify_error(stage, error)
            if delivery_error.outage or not self._reset_transaction():
                self._disconnect()
            raise delivery_error from None

    def _classify_error(self, stage: SmtpStage, error: OSError | DeliveryError) -> DeliveryError:
        if isinstance(error, DeliveryError):
            return error
        if isinstance(error, smtplib.SMTPResponseException):
            text = error.smtp_error.decode(errors="replace") if isinstance(error.smtp_error, bytes) else ""
            return classify_reply(self._server_label, stage, error.smtp_code, text)
        if stage in ("recipient", "message") and not isinstance(get_root_cause(error), TimeoutError):
            # Not an outage, or a message on which the server always disconnects would block all the others.
            return DeliveryError(
                f"{self._server_label} disconnected before it accepted the message; it will be retried."
            )
        return make_connection_error(self._server_label, error, "host, port and security in [mail]")

    def _reset_transaction(self) -> bool:
        with contextlib.suppress(OSError):
            return self._connection is not None and self._connection.rset()[0] == 250
        return False

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    @property
    def _server_label(self) -> str:
        return f"The mail server {self.mail.host}:{self.mail.port}"


@contextlib.contextmanager
def _extend_timeout(connection: smtplib.SMTP, min_seconds: float) -> Iterator[None]:
    """Raise the socket timeout of `connection` to at least `min_seconds` for the block."""
    assert connection.sock
    connection.sock.settimeout(max(connection.timeout, min_seconds))
    try:
        yield
    finally:
        if connection.sock:  # smtplib closes the socket after a network error.
            connection.sock.settimeout(connection.timeout)


def _require_success(reply: tuple[int, bytes]) -> None:
    if not 200 <= reply[0] < 300:
        raise smtplib.SMTPResponseException(*reply)


def _encode_base64(text: str) -> str:
    return base64.b64encode(text.encode(errors="surrogateescape")).decode()
