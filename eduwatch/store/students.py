"""Student keys, which keep the school's ids in a single table, and the hashes of erased ids."""

import json
from collections.abc import Iterable
from hashlib import blake2b
from json.encoder import encode_basestring_ascii

from eduwatch.store.database import Store


def get_or_create_student_keys(store: Store, student_ids: Iterable[str]) -> dict[str, int]:
    """Map each of `student_ids` to its student key, creating missing keys."""
    student_ids = list(student_ids)
    student_keys = _find_student_keys(store, student_ids)
    new_ids = [student_id for student_id in dict.fromkeys(student_ids) if student_id not in student_keys]
    sql = (
        "INSERT INTO students (student) SELECT value FROM json_each(?)"
        " WHERE value NOT IN (SELECT student FROM students)"
    )
    store.write_in_batches(new_ids, lambda batch: store.connection.execute(sql, [json.dumps(batch)]))
    return student_keys | _find_student_keys(store, new_ids)


def _find_student_keys(store: Store, student_ids: list[str]) -> dict[str, int]:
    sql = "SELECT student, students.id FROM json_each(?) JOIN students ON student = value"
    return dict(store.connection.execute(sql, [json.dumps(student_ids)]))


def find_student_key(store: Store, student_id: str) -> int | None:
    """Return the key of `student_id`, or None."""
    student_key: int | None = store.fetch_scalar("SELECT id FROM students WHERE student = ?", student_id)
    return student_key


def get_student_id(store: Store, student_key: int) -> str | None:
    """Return the school's id for `student_key`, or None after erasure."""
    student_id: str | None = store.fetch_scalar("SELECT student FROM students WHERE id = ?", student_key)
    return student_id


def list_student_ids(store: Store) -> list[str]:
    """Return the school's id of every student who has a key."""
    return [student_id for (student_id,) in store.fetch_all("SELECT student FROM students")]


def get_student_keys(store: Store) -> dict[str, int]:
    """Map the school's id of every student who has a key to that key."""
    return dict(store.connection.execute("SELECT student, id FROM students"))


def has_erasures(store: Store) -> bool:
    """Return whether any student has been erased."""
    return bool(store.fetch_scalar("SELECT EXISTS (SELECT 1 FROM erased)"))


class ErasedKeys:
    """The keys of erased ids and terms, which `store` holds only as keyed hashes.

    There are several `secrets` if the ledger has erasures from a store that was since replaced by a new one.
    """

    def __init__(self, store: Store) -> None:
        self.secrets: list[bytes] = [
            key for (key,) in store.fetch_all("SELECT key FROM erasure_key ORDER BY rowid")
        ]
        self._hashes = {checksum for (checksum,) in store.connection.execute("SELECT hash FROM erased")}

    def contains(self, keys: Iterable[str]) -> list[bool]:
        keys = list(keys)
        matches = {key for secret in self.secrets for key in keys if hash_key(secret, key) in self._hashes}
        return [key in matches for key in keys]


def is_erased(store: Store, identifiers: Iterable[str]) -> list[bool]:
    """Return whether each of `identifiers` has been erased."""
    return ErasedKeys(store).contains(identifiers)


def record_erased(store: Store, identifiers: Iterable[str]) -> None:
    """Store the keyed hashes of `identifiers`."""
    secret = ErasedKeys(store).secrets[0]
    rows = [(hash_key(secret, identifier),) for identifier in identifiers]
    store.connection.executemany("INSERT OR IGNORE INTO erased VALUES (?)", rows)


def build_caseless_key(student_id: str) -> str:
    """Return the erasure key that matches `student_id` in every letter case."""
    return f"[null,{encode_basestring_ascii(student_id.lower())}]"


def hash_key(secret: bytes, key: str) -> bytes:
    """Return the hash of `key`, keyed with `secret`."""
    return blake2b(key.encode(errors="replace"), key=secret, digest_size=16).digest()
