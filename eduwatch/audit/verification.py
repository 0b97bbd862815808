"""Verify the audit log's hash chain and the hashes of the rows that it seals."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from math import inf
from operator import itemgetter
from typing import Any, NamedTuple

from eduwatch.store import audit_log, deletion
from eduwatch.store.database import Store
from eduwatch.store.row_hashes import HASHED_TABLES, combine_hashes, iter_row_hashes
from eduwatch.store.table_redaction import Redaction, list_redactions


@dataclass
class VerificationResult:
    """The result of a verification.

    `fault` describes the first modification found. `head_error` explains why the supplied hash matched
    no entry, which by itself does not prove a modification.
    `redactions` counts the redacted cells by audit entry.
    """

    entries: int = 0
    rows: int = 0
    head: str = ""
    fault: str | None = None
    head_error: str | None = None
    redactions: Counter[int] = field(default_factory=Counter)


class _RecordedHash(NamedTuple):
    entry: int
    hash: str


_RecordedHashes = dict[str, dict[Any, _RecordedHash]]


def verify_chain(store: Store, head: str | None = None) -> VerificationResult:
    """Verify `store`. `head` is an entry hash from an earlier operator mail, which the chain must contain."""
    result = VerificationResult()
    recorded_hashes: _RecordedHashes = defaultdict(dict)
    with store.read_transaction():
        result.fault = _verify_entries(store, head, result, recorded_hashes)
        if not result.fault:
            result.fault = min(_find_hash_mismatches(store, recorded_hashes, result), default=(0, None))[1]
    return result


def _verify_entries(
    store: Store, head: str | None, result: VerificationResult, recorded_hashes: _RecordedHashes
) -> str | None:
    """Verify each entry, updating `result` and `recorded_hashes`. Return the first error, or None."""
    is_head_in_chain = head is None
    for *entry, checksum in audit_log.iter_chain(store):
        entry_id = result.entries + 1
        if entry[0] != entry_id:
            return f"audit entry {entry_id} has been deleted, or entry {entry[0]} inserted."
        if audit_log.compute_entry_hash(result.head, entry) != checksum:
            return f"audit entry {entry_id} has been edited or inserted."
        for table, (group, group_hash) in json.loads(entry[-1]).items():
            if group in recorded_hashes[table]:
                return f"audit entry {entry_id} seals {group} in the table {table} again."
            recorded_hashes[table][group] = _RecordedHash(entry_id, group_hash)
        result.entries, result.head = entry_id, checksum
        is_head_in_chain = is_head_in_chain or checksum == head
    if audit_log.get_chain_head(store)[0] > result.entries:
        return f"audit entry {result.entries + 1} has been deleted."
    if head is not None and not is_head_in_chain:
        result.head_error = _describe_unknown_head(head)
    return None


def _describe_unknown_head(head: str) -> str:
    if not re.fullmatch("[0-9a-f]{64}", head):
        return (
            "A hash is exactly 64 characters from 0-9 and a-f, and this is not. Copy it again from the mail."
        )
    return (
        "The chain is consistent in itself. Copy the hash again from the mail; if it is right,"
        " the log has been rewritten or cut short."
    )


def _find_hash_mismatches(
    store: Store, recorded_hashes: _RecordedHashes, result: VerificationResult
) -> Iterator[tuple[float, str]]:
    """Yield the sealing entry's id and an error for each row group whose hash differs."""
    tombstones = deletion.get_tombstones(store)
    redactions = defaultdict(list)
    for redaction in list_redactions(store):
        redactions[redaction.of_table, redaction.of_group].append(redaction)
        result.redactions[redaction.entry] += 1
    for table, (column, _) in HASHED_TABLES.items():
        for group, hashes in _iter_group_hashes(store, table, recorded_hashes[table]):
            result.rows += len(hashes)
            deleted_hashes, location = (
                tombstones.get((table, group), []),
                f"In the table {table}, {column} {group}",
            )
            if (recorded := recorded_hashes[table].get(group)) is None:
                yield inf, f"{location} has been inserted: no audit entry vouches for it."
            elif None in deleted_hashes:
                if hashes:
                    yield recorded.entry, f"{location} has rows again, though it was pruned."
            elif (
                _compute_original_hash(
                    [*hashes, *filter(None, deleted_hashes)], redactions.get((table, group), [])
                )
                != recorded.hash
            ):
                description = (
                    "is not as it was sealed" if hashes else "has been deleted, though it was sealed"
                )
                yield recorded.entry, f"{location} {description} by audit entry {recorded.entry}."


def _compute_original_hash(hashes: list[bytes], redactions: list[Redaction]) -> str | None:
    """Return the hash that a group with the row `hashes` had before its `redactions`.

    Return None if a row that a redaction produced is not among `hashes`.
    """
    for redaction in reversed(redactions):
        if redaction.new_hash not in hashes:
            return None
        hashes[hashes.index(redaction.new_hash)] = redaction.old_hash
    return combine_hashes(hashes)


def _iter_group_hashes(
    store: Store, table: str, recorded_groups: dict[Any, _RecordedHash]
) -> Iterator[tuple[Any, list[bytes]]]:
    """Yield the row hashes of each group that is in `table` or in `recorded_groups`."""
    missing_groups = dict.fromkeys(recorded_groups)
    for group, rows in groupby(iter_row_hashes(store, table), itemgetter(0)):
        missing_groups.pop(group, None)
        yield group, [checksum for _, checksum in rows]
    for group in missing_groups:
        yield group, []
