"""Batch partitions for a scan of a whole source."""

from collections.abc import Iterable, Iterator

from eduwatch.store.source_rows import Partition

_ROWS_PER_SCAN = 50_000


def batch_partitions(partitions: Iterable[Partition]) -> Iterator[list[Partition]]:
    """Group consecutive `partitions`, so that a scan pays its fixed costs once for many small ones."""
    batch: list[Partition] = []
    row_count = 0
    for partition in partitions:
        if batch and row_count + partition.row_count > _ROWS_PER_SCAN:
            yield batch
            batch, row_count = [], 0
        batch.append(partition)
        row_count += partition.row_count
    if batch:
        yield batch
