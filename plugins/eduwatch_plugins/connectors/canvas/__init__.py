"""The connector `canvas`, which reads Canvas's REST API."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from urllib.parse import urlsplit

from pydantic import Field, field_validator

import eduwatch

_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")


class Canvas(eduwatch.Connector):
    """Students, last activity, assignments and submissions of the current courses in Canvas."""

    name = "canvas"

    url: str
    """The site's address, such as https://school.instructure.com."""
    token_env: str = "CANVAS_TOKEN"
    """The environment variable that holds an account administrator's access token."""
    account: int | None = None
    """The id of a sub-account, to read only its courses. The default is the root account."""
    concurrency: int = Field(4, ge=1, le=8)
    """How many courses are read at once."""
    request_timeout: float = Field(60, gt=0)
    """The seconds of inactivity after which a request is retried."""
    retry_delay: float = Field(1, ge=0)
    """The seconds before a request's first retry. Each further retry waits twice as long."""

    @field_validator("url")
    @classmethod
    def _normalize_url(cls, url: str) -> str:
        parts = urlsplit(url)
        is_secure = parts.scheme == "https" or (parts.scheme == "http" and parts.hostname in _LOOPBACK_HOSTS)
        if not is_secure or not parts.hostname or "@" in parts.netloc or parts.query:
            raise ValueError("give an https address without credentials: https://school.instructure.com.")
        return f"{parts.scheme}://{parts.netloc}"

    def read(self, request: eduwatch.ReadRequest) -> Iterator[eduwatch.Change]:
        """Yield the tables of the courses that are current on `request.as_of`.

        Each course is read in full: Canvas's `submitted_since` and `graded_since` filters report neither
        deletions nor changed deadlines.
        """
        # Imported here so that commands that only list plugins do not import `requests`.
        from eduwatch_plugins.connectors.canvas import client, courses, tables

        token = eduwatch.get_secret(self.token_env)
        canvas = client.CanvasClient(self.url, token, self.token_env, self.request_timeout, self.retry_delay)
        # The client closes first, so that after an error the other threads stop at their next request.
        with ThreadPoolExecutor(self.concurrency) as pool, closing(canvas):
            current_courses = courses.list_current_courses(canvas, self.account, request)
            contents = pool.map(partial(courses.fetch_course_content, canvas), current_courses)
            yield from tables.generate_changes(contents, request)
        # Without a cursor, the next read would also replace the activity of earlier days.
        yield eduwatch.Cursor(request.as_of.isoformat())
