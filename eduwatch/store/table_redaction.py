"""Search and redact the free-text columns that `TABLES` declares."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from eduwatch.store import audit_log
from eduwatch.store.database import Store
from eduwatch.store.redactor import Redactor
from eduwatch.store.row_hashes import iter_row_hashes
from eduwatch.store.tables import ALL_COLUMNS, TABLES


class TextMatch(NamedTuple):
    """A text that mentions a student, and the table or source that holds it."""

    table: str
    column: str
    text: str


class Redaction(NamedTuple):
    """A row of the table `redactions`."""

    entry: int
    of_table: str
    of_group: Any
    old_hash: bytes
    new_hash: bytes


def find_matches(store: Store, redactor: Redactor, student_key: int | None) -> list[TextMatch]:
    """Return the texts that `redactor` matches, except in the rows of the student `student_key`."""
    return [
        TextMatch(table, column, text)
        for table, column, replacements in _find_replacements(store, redactor, student_key)
        for text in replacements
    ]


def redact_tables(store: Store, redactor: Redactor) -> Counter[str]:
    """Redact every match, and return the count of changed cells by table.

    The caller's next audit entry must seal `redactions`, which records each sealed row's old and new hash.
    """
    entry_id, counts = audit_log.get_next_entry_id(store), Counter[str]()
    for table, column, replacements in _find_replacements(store, redactor, None):
        key_columns = [
            row[0] for row in store.fetch_all("SELECT name FROM pragma_table_info(?) WHERE pk", table)
        ]
        where = " AND ".join(f"t.{name} = ?" for name in key_columns)
        for text, *key in store.fetch_all(
            f"SELECT {column}, {', '.join(key_columns)} FROM {table}"
            f" WHERE {column} IN (SELECT value FROM json_each(?))",
            json.dumps(list(replacements)),
        ):
            old_hashes = list(iter_row_hashes(store, table, where, *key)) if TABLES[table].seal_group else []
            sql = f"UPDATE {table} AS t SET {column} = ? WHERE {where}"
            store.connection.execute(sql, [replacements[text], *key])
            for group, old_hash in old_hashes:
                [(_, new_hash)] = iter_row_hashes(store, table, where, *key)
                store.insert("redactions", Redaction(entry_id, table, group, old_hash, new_hash)._asdict())
            counts[table] += 1
    return counts


def list_redactions(store: Store) -> list[Redaction]:
    """Return every redaction, oldest first."""
    return [Redaction(*row) for row in store.fetch_all("SELECT * FROM redactions ORDER BY entry, rowid")]


def _find_replacements(
    store: Store, redactor: Redactor, excluded_student_key: int | None
) -> Iterator[tuple[str, str, dict[str, str]]]:
    for table, spec in TABLES.items():
        for (column,) in store.fetch_all("SELECT name FROM pragma_table_info(?)", table):
            if (text_format := spec.text_columns.get(column, spec.text_columns.get(ALL_COLUMNS))) is None:
                continue
            rows = store.fetch_all(
                f"SELECT DISTINCT {column} FROM {table}"
                f" WHERE typeof({column}) = 'text' AND {spec.student_column or -1} IS NOT ?",
                excluded_student_key,
            )
            if replacements := redactor.find_replacements([text for (text,) in rows], text_format):
                yield table, column, replacements
