"""A client of Canvas's REST API, with pagination, timeouts and retries, confined to one origin."""

import re
import threading
from collections.abc import Iterator, Mapping
from http import HTTPStatus
from time import sleep
from typing import Any
from urllib.parse import urljoin

import requests
from urllib3.util import parse_url

from eduwatch import Problem

Record = dict[str, Any]

PAGE_SIZE = 100  # Canvas's maximum. Its default is 10.
MAX_RETRIES = 6
MAX_RETRY_SECONDS = 300
MAX_REDIRECTS = 5
_TRANSIENT_ERRORS = (
    requests.ConnectionError,
    requests.Timeout,
    requests.exceptions.ChunkedEncodingError,
    requests.exceptions.ContentDecodingError,
)


class AccessDenied(Problem):
    """The token is valid, but the resource is forbidden to it or does not exist."""


class CanvasClient:
    """A thread-safe client of the Canvas at `url`. `token` is the value of the variable `token_env`.

    A request times out after `request_timeout` seconds of inactivity. The first retry waits `retry_delay`
    seconds, and each further one twice as long.
    """

    def __init__(self, url: str, token: str, token_env: str, request_timeout: float, retry_delay: float):
        # `requests` would quote an invalid header value in its exception.
        if not re.fullmatch(r"[!-~]+", token.strip()):
            raise Problem(f"The variable {token_env} is not an access token; set it to the token alone.")
        self._url, self._token, self._token_env = url, token.strip(), token_env
        self._request_timeout, self._retry_delay = request_timeout, retry_delay
        self._thread_state = threading.local()
        self._sessions: list[requests.Session] = []
        self._backoff_lock = threading.Lock()
        self._is_closed = False

    def close(self) -> None:
        """Close the connections. Threads that are still reading raise `Problem` at their next request."""
        self._is_closed = True
        for session in self._sessions:
            session.close()

    def list_records(
        self, path: str, query: Mapping[str, Any] = {}, key: str | None = None
    ) -> Iterator[Record]:
        """Yield the records of every page of `path`, below /api/v1/, with the parameters `query`.

        `key` names the member that holds the records, if a page is an object instead of an array.
        """
        request = requests.Request(
            "GET", f"{self._url}/api/v1/{path}", params={"per_page": PAGE_SIZE, **query}
        )
        url, visited_urls = request.prepare().url, set()
        while url:
            if url in visited_urls:
                raise Problem(
                    f"Canvas's pagination of {path} repeats a page; report it to Canvas's operator."
                )
            visited_urls.add(url)
            response = self._follow_redirects(url, path)
            self._check_status(response, path)
            yield from self._parse_page(response, path, key)
            next_url = response.links.get("next", {}).get("url")
            url = next_url and urljoin(response.url, next_url)

    def _follow_redirects(self, url: str, path: str) -> requests.Response:
        for _ in range(MAX_REDIRECTS + 1):
            if _get_origin(url) != _get_origin(self._url):
                raise Problem(
                    f"Canvas's response to {path} points outside url = '{self._url}', and was not "
                    "followed; set url to the address that a browser shows after signing in."
                )
            response = self._send_with_retries(url, path)
            if not response.is_redirect:
                return response
            url = urljoin(url, response.headers["Location"])
        raise Problem(f"Canvas redirects {path} over {MAX_REDIRECTS} times; check url = '{self._url}'.")

    def _send_with_retries(self, url: str, path: str) -> requests.Response:
        """GET `url`. urllib3's `Retry` sees neither a truncated body nor the body of a throttling 403."""
        for retry_count in range(MAX_RETRIES + 1):
            with self._backoff_lock:  # The quota is per token, so all threads wait while one backs off.
                if self._is_closed:
                    raise Problem("The Canvas client is closed.")
            delay = self._retry_delay * 2**retry_count
            try:
                response = self._get_session().get(url, timeout=self._request_timeout, allow_redirects=False)
            except requests.exceptions.SSLError:
                raise Problem(
                    f"The TLS connection to url = '{self._url}' failed; check it, and name any private "
                    "certificate authority in the variable REQUESTS_CA_BUNDLE."
                ) from None
            except _TRANSIENT_ERRORS as error:
                is_timeout = isinstance(error, requests.Timeout)
                cause = f"request_timeout = {self._request_timeout:g}" if is_timeout else "a connection error"
            else:
                if not (_is_throttled(response) or response.status_code >= HTTPStatus.INTERNAL_SERVER_ERROR):
                    return response
                cause = "its rate limit" if _is_throttled(response) else f"HTTP {response.status_code}"
                if (retry_after := response.headers.get("Retry-After", "")).isdecimal():
                    delay = max(delay, int(retry_after))
            if retry_count < MAX_RETRIES:
                with self._backoff_lock:
                    sleep(min(delay, MAX_RETRY_SECONDS))
        raise Problem(
            f"Canvas at {self._url} failed {MAX_RETRIES + 1} requests for {path}, the last on {cause}; "
            "check that it is up, and that no other program uses the token."
        )

    def _get_session(self) -> requests.Session:
        """Return the calling thread's session."""
        session: requests.Session | None = getattr(self._thread_state, "session", None)
        if session is None:
            session = self._thread_state.session = requests.Session()
            session.auth = self._add_authorization  # ~/.netrc would override a plain header.
            self._sessions.append(session)
        return session

    def _add_authorization(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {self._token}"
        return request

    def _check_status(self, response: requests.Response, path: str) -> None:
        status = response.status_code
        # Canvas also answers 401 to a valid token that lacks a permission, with this word in the body.
        is_unauthorized = '"unauthorized"' in response.text if status == HTTPStatus.UNAUTHORIZED else False
        if status == HTTPStatus.UNAUTHORIZED and not is_unauthorized:
            raise Problem(
                f"Canvas rejected the access token in {self._token_env} (HTTP 401): it has expired, or is "
                "revoked or invalid. Create a new token, and set the variable to it."
            )
        if is_unauthorized or status in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND):
            raise AccessDenied(
                f"Canvas denied {path} (HTTP {status}); check url = '{self._url}' and `account`, and that "
                f"the token in {self._token_env} is an account administrator's."
            )
        if status != HTTPStatus.OK:
            raise Problem(f"Canvas answered {path} with HTTP {status}; check url = '{self._url}'.")

    def _parse_page(self, response: requests.Response, path: str, key: str | None) -> list[Record]:
        try:
            records = response.json()[key] if key else response.json()
        except (ValueError, LookupError, TypeError):
            records = None
        if not isinstance(records, list):
            raise Problem(f"The response to {path} is not Canvas's JSON; check url = '{self._url}'.")
        return records


def _is_throttled(response: requests.Response) -> bool:
    """Return whether `response` is a 429, or the 403 that older versions of Canvas send instead."""
    return response.status_code == HTTPStatus.TOO_MANY_REQUESTS or (
        response.status_code == HTTPStatus.FORBIDDEN and "rate limit exceeded" in response.text.lower()
    )


def _get_origin(url: str) -> tuple[str | None, str | None, int] | None:
    """Return the scheme, host and port of `url`, as `requests` parses them. None if it is invalid."""
    try:
        parts = parse_url(url)
    except ValueError:
        return None
    return parts.scheme, parts.host, parts.port or (443 if parts.scheme == "https" else 80)
