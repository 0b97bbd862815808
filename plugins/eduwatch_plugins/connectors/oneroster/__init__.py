"""The connector `oneroster`, which reads OneRoster 1.1 and 1.2 CSV bundles."""

from collections.abc import Iterator
from pathlib import Path

from pydantic import Field

import eduwatch
from eduwatch_plugins.connectors.oneroster import bundle, state, tables

_NO_BULK_MESSAGE = "The first bundle is a delta, so students and results may be absent; export a bulk bundle."
_RESTART_MESSAGE = (
    "After a change of settings or `imports undo`, a delta would replace all stored rows; "
    "export a bulk bundle with its manifest."
)
_NO_MANIFEST_MESSAGE = (
    "The bundle has no manifest.csv, so files with a `status` are read as deltas, "
    "and rows that they omit stay; export a manifest."
)


class OneRoster(eduwatch.Connector):
    """Students, classes and results from a OneRoster CSV bundle, bulk or delta."""

    name = "oneroster"
    needs_stored_tables = True

    path: str
    """A zip file or a directory. With `*`, the matches are applied in the order of their names."""
    max_unpacked_mb: int = Field(1000, gt=0)
    """The unpacked size, in megabytes, above which a bundle is refused."""
    encoding: str | None = None
    """The files' encoding, where it cannot be detected."""
    time_format: str | None = None
    """The format of dates that are ambiguous, such as %d/%m/%Y."""
    values: dict[str, float] = {}
    """The numbers that words in the column `score` stand for."""

    @classmethod
    def find_input_path(cls, path: Path) -> Path | None:
        """Return the bundle that `path` is or belongs to, or None."""
        return bundle.find_enclosing_bundle(path)

    def read(self, request: eduwatch.ReadRequest) -> Iterator[eduwatch.Change]:
        """Apply the bundles that are new since `request.cursor` to the stored rows, and yield the result."""
        entities = state.restore_entities(request)
        applied_digests = request.cursor["digests"] if request.cursor else []
        options = bundle.ParseOptions(request.timezone, self.encoding, self.time_format, self.values)
        digests, has_changed, has_baseline = [], False, request.cursor is not None
        for path in bundle.find_bundles(request.directory, self.path):
            with bundle.open_bundle(path, self.max_unpacked_mb) as files:
                digests.append(bundle.compute_digest(files))
                # A bundle that follows a new one is applied again, since it takes precedence.
                has_changed = has_changed or digests[-1] not in applied_digests
                if has_changed:
                    parsed_files = bundle.read_files(files, options)
                    is_delta = any(file.is_delta for file in parsed_files.values())
                    has_baseline = has_baseline or not is_delta
                    if is_delta and "manifest" not in files:
                        yield eduwatch.Notice(_NO_MANIFEST_MESSAGE)
                    entities = state.apply_files(entities, parsed_files, request.as_of)
        if not has_baseline:
            if len(request.stored_tables.get("roster", ())):
                raise eduwatch.Problem(_RESTART_MESSAGE)
            yield eduwatch.Notice(_NO_BULK_MESSAGE)
        builder = tables.TableBuilder(entities, request.as_of)
        # Teachers depend on the date, so the roster may change without a new bundle.
        yield eduwatch.Snapshot("roster", builder.build_roster())
        yield from builder.check_class_dates()
        if has_changed:
            yield from builder.generate_course_tables()
        yield eduwatch.Cursor({"digests": digests, "entities": state.serialize_shared_entities(entities)})
