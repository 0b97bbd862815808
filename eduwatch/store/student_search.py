"""Find students by name or id, whatever the accents, apostrophes, character width and word order."""

import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

MAX_SEARCH_WORDS = 10

# Combining accents, every style of apostrophe, full stops and hyphens.
_IGNORED_CHARACTERS = re.compile(
    "[\u0300-\u036f'`\u00b4\u2018\u2019\u201b\u2032\u02b9-\u02bf.\u2010-\u2015-]"
)
# The letters that Unicode does not decompose into a base letter and an accent.
_BASE_LETTERS = {
    "ø": "o",
    "ł": "l",
    "đ": "d",
    "ð": "d",
    "ħ": "h",
    "\u0131": "i",
    "æ": "ae",
    "œ": "oe",
    "þ": "th",
}
# Chinese has no spaces to show the order of the names, so each character is a word.
_WORD = re.compile(r"[\u3400-\u9fff]|[^\s,;、·・()\u3400-\u9fff]+")


class NamedStudent(NamedTuple):
    """A student's `key`, the school's `id`, and `name`, which is empty if the roster has none."""

    key: int
    id: str
    name: str


class StudentIndex:
    """The search keys of `students`."""

    def __init__(self, students: Iterable[NamedStudent]) -> None:
        self.students = {student.key: student for student in students}
        self._entries = sorted(
            (fold_text(f"{student.name} {student.id}"), student) for student in self.students.values()
        )

    def list_student_keys(self) -> list[int]:
        """Return the student keys, ordered by name."""
        return [student.key for _, student in self._entries]

    def search(self, query: str, limit: int) -> list[int]:
        """Return the keys of up to `limit` students whose name or id contains every word of `query`.

        An exact id sorts first, and the rest by name.
        """
        query = unicodedata.normalize("NFKC", query.replace("\u00b4", "'")).strip()
        words = _WORD.findall(query)[:MAX_SEARCH_WORDS]
        entries = self._entries if words else []
        for word in (fold_text(word) or word for word in words):
            entries = [entry for entry in entries if word in entry[0]]
        exact_matches = [student.key for _, student in entries if student.id == query]
        return list(dict.fromkeys([*exact_matches, *(student.key for _, student in entries[:limit])]))[:limit]


def fold_text(text: str) -> str:
    """Return `text` in lower case and ordinary width, without accents, apostrophes, stops or hyphens."""
    if not text.isascii():
        # NFKD would turn an acute accent that stands for an apostrophe into a space.
        text = unicodedata.normalize("NFKD", text.replace("\u00b4", "")).casefold()
        for letter, base_letter in _BASE_LETTERS.items():
            text = text.replace(letter, base_letter)
    return _IGNORED_CHARACTERS.sub("", text.lower())
