"""The unit and contact details of each enrolment, from the latest roster."""

import json
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from eduwatch.store.database import Store


class Profile(NamedTuple):
    """A row of `profiles`. `contact` is a JSON object that maps column names to cells."""

    student: int
    cohort: str
    unit: str | None
    contact: str | None

    def parse_contact(self) -> dict[str, str]:
        """Decode `contact`."""
        return dict(json.loads(self.contact or "{}"))


def get_student_profiles(store: Store, student_key: int) -> list[Profile]:
    """Return the profile of each current or former enrolment of `student_key`."""
    return list(map(Profile._make, store.fetch_all("SELECT * FROM profiles WHERE student = ?", student_key)))


def join_units(profiles: Iterable[Profile]) -> str:
    """Return the distinct units of `profiles`, separated by commas."""
    return ", ".join(dict.fromkeys(profile.unit for profile in profiles if profile.unit))


def replace_profiles(store: Store, profiles: Iterable[Profile]) -> None:
    """Store `profiles`, writing only the differences. An enrolment that they omit keeps only its unit."""
    stored = set(map(Profile._make, store.connection.execute("SELECT * FROM profiles")))
    incoming = {profile[:2]: profile for profile in profiles}
    former = {row[:2]: row._replace(contact=None) for row in stored if row[:2] not in incoming}
    changed = [profile for profile in (former | incoming).values() if profile not in stored]
    store.write_in_batches(changed, partial(store.insert_prepared, "profiles", Profile._fields, replace=True))
