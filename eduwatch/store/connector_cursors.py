"""The cursor of each connector's last stored read."""

import json
from typing import Any

from eduwatch.store.audit_log import compact_json
from eduwatch.store.database import Store


def get_cursor(store: Store, connector: str, checksum: str) -> Any:
    """Return the cursor of `connector` if it was saved with `checksum`, or else None."""
    sql = "SELECT value FROM connector_cursors WHERE connector = ? AND checksum = ?"
    return json.loads(store.fetch_scalar(sql, connector, checksum) or "null")


def save_cursor(store: Store, connector: str, checksum: str, cursor: Any) -> None:
    """Replace the `cursor` of `connector`, and the `checksum` for which it is valid."""
    row = (connector, checksum, compact_json(cursor))
    store.insert_many("connector_cursors", ("connector", "checksum", "value"), [row], replace=True)
