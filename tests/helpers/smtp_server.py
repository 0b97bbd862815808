"""An SMTP server on loopback, with scriptable failures.

with start_smtp_server() as server:
    settings = server.toml()                                # a [mail] table that reaches it
    server.refuse("ann@example.edu", "451 4.3.0 Busy", times=1)
    ...
    [message] = server.wait_for_messages(1)                          # an email.message.EmailMessage
"""

import asyncio
import base64
import contextlib
import functools
import math
import socket
import ssl
import threading

import tomli_w
import trustme
from aiosmtpd.smtp import SMTP, AuthResult

from helpers.cli import parse_message

HOST = "127.0.0.1"
SENDER = "Student Support <support@example.edu>"
DROP, HANG = "drop", "hang"


@functools.cache
def get_certificate_authority():
    """The certificate authority behind every test server. Clients trust it only when told to."""
    return trustme.CA()


def create_tls_context(name=HOST):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    get_certificate_authority().issue_cert(name).configure_cert(context)
    return context


@contextlib.contextmanager
def start_smtp_server(security="none", *, user=None, secret=None, mechanisms=("PLAIN", "LOGIN"), name=HOST):
    """With a `user`, mail is taken only after a login with `secret`: a password, or a token for XOAUTH2."""
    server = SmtpServer(security, user, secret, mechanisms, name)
    try:
        server.start()
        yield server
    finally:
        server.close()


class SmtpServer:
    """`envelopes` and `messages` are the accepted mail; `connections` and `logins` include failed ones."""

    def __init__(self, security, user, secret, mechanisms, name):
        self.security, self.user, self.secret, self.mechanisms = security, user, secret, mechanisms
        self.envelopes, self.logins, self.connections = [], [], 0
        self._tls = None if security == "none" else create_tls_context(name)
        self._script, self._sessions, self._listener = {}, [], None
        self._arrival = threading.Condition()
        # Bound but never listening: it reserves the port while the server is stopped.
        self._reservation = socket.socket()
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        self._reservation.bind((HOST, 0))
        self.port = self._reservation.getsockname()[1]
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def settings(self, **overrides):
        """The keys of a `[mail]` table that reaches this server."""
        login = {"user": self.user} if self.user else {}
        return {
            "host": HOST,
            "port": self.port,
            "security": self.security,
            "sender": SENDER,
            **login,
            **overrides,
        }

    def toml(self, **overrides):
        return tomli_w.dumps({"mail": self.settings(**overrides)})

    @property
    def messages(self):
        return [parse_message(envelope.content) for envelope in self.envelopes]

    @property
    def recipients(self):
        return [address for envelope in self.envelopes for address in envelope.rcpt_tos]

    def wait_for_messages(self, count, timeout=60):
        """Block until `count` messages have been accepted, and return them all."""
        with self._arrival:
            arrived = self._arrival.wait_for(lambda: len(self.envelopes) >= count, timeout)
        assert arrived, f"{len(self.envelopes)} of {count} messages arrived"
        return self.messages

    def refuse(self, address, reply="550 5.1.1 No such user", *, at="RCPT", times=math.inf):
        """Answer `reply`, or `DROP` the connection, or `HANG`.

        `at` is MAIL (and the address is the sender's), RCPT, DATA, or KEPT: after keeping the message.
        """
        self._script[at, address] = (reply, times)

    def clear_failures(self):
        """Clear every scripted failure."""
        self._script.clear()

    def drop(self):
        """Close every client connection, and keep listening."""
        self._run(self._drop())

    def start(self):
        implicit = self._tls if self.security == "tls" else None
        listen = self._loop.create_server(
            self._create_session, HOST, self.port, ssl=implicit, reuse_port=True
        )
        self._listener = self._run(listen)

    def stop(self):
        """Stop listening. `start` resumes on the same port."""
        if self._listener:
            self._loop.call_soon_threadsafe(self._listener.close)
        self._listener = None
        self.drop()

    def close(self):
        self.stop()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self._reservation.close()

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(timeout=60)

    async def _drop(self):
        while self._sessions:
            if transport := self._sessions.pop().transport:
                transport.abort()
        other_tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in other_tasks:
            task.cancel()
        await asyncio.gather(*other_tasks, return_exceptions=True)

    def _create_session(self):
        self.connections += 1
        session = SMTP(
            self,
            hostname="mail.example.edu",
            tls_context=self._tls if self.security == "starttls" else None,
            authenticator=self._check_password,
            # aiosmtpd does not count implicit TLS as encrypted.
            auth_require_tls=self.security == "starttls",
            auth_exclude_mechanism={"PLAIN", "LOGIN", "XOAUTH2"} - set(self.mechanisms),
            loop=self._loop,
        )
        self._sessions.append(session)
        return session

    async def _get_scripted_reply(self, session, at, address):
        reply, times = self._script.get((at, address), (None, 0))
        if not times:
            return None
        self._script[at, address] = (reply, times - 1)
        if reply == DROP:
            session.transport.abort()
        if reply in (DROP, HANG):
            await asyncio.Event().wait()
        return reply

    # The rest is called by aiosmtpd.

    def _check_password(self, server, session, envelope, mechanism, credentials):
        self.logins.append(mechanism)
        is_valid = (credentials.login.decode(), credentials.password.decode()) == (self.user, self.secret)
        return AuthResult(success=is_valid, handled=False)

    async def auth_XOAUTH2(self, server, args):
        self.logins.append("XOAUTH2")
        is_valid = base64.b64decode(args[1]).decode() == f"user={self.user}\1auth=Bearer {self.secret}\1\1"
        if not is_valid:
            await server.challenge_auth('{"status":"401","schemes":"bearer"}')
        return AuthResult(success=is_valid, handled=False)

    async def handle_MAIL(self, server, session, envelope, address, options):
        if self.user and not session.authenticated:
            return "530 5.7.0 Authentication required"
        if reply := await self._get_scripted_reply(server, "MAIL", address):
            return reply
        envelope.mail_from = address
        return "250 OK"

    async def handle_RCPT(self, server, session, envelope, address, options):
        if reply := await self._get_scripted_reply(server, "RCPT", address):
            return reply
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        if reply := await self._get_scripted_reply(server, "DATA", envelope.rcpt_tos[0]):
            return reply
        with self._arrival:
            self.envelopes.append(envelope)
            self._arrival.notify_all()
        return await self._get_scripted_reply(server, "KEPT", envelope.rcpt_tos[0]) or "250 OK"
