"""Inspect the tables that `eduwatch.testing.read_connector` returns."""


def list_rows(state, table, *columns):
    """Return the sorted rows of `table` as tuples of `columns`. A blank cell is an empty string."""
    return sorted(
        map(tuple, state.tables[table].reindex(columns=columns).astype("str").fillna("").to_numpy())
    )
