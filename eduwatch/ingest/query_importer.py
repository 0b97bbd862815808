"""Import the result of a source's SQL query."""

import logging

from eduwatch.ingest.batch import build_batch
from eduwatch.ingest.batch_writer import BatchWriter, InputVersion
from eduwatch.readers.database import read_query
from eduwatch.store.imports import ImportRecord

_QUERY_FILE_NAME = "query"

progress_logger = logging.getLogger("eduwatch.progress")


def import_query(writer: BatchWriter) -> ImportRecord | None:
    """Run the query of the source of `writer`. Return None if its result is unchanged or was undone."""
    progress_logger.info(f"Querying {writer.name}")
    source = writer.source
    batch = build_batch(read_query(str(source.url_env), str(source.query), source.timeout), source, {})
    version = InputVersion(_QUERY_FILE_NAME, _QUERY_FILE_NAME, batch.compute_checksum())
    if writer.was_undone(version.digest):
        return None
    return writer.write(writer.validate(batch), version, skip_unchanged=True)
