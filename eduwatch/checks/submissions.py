"""Coverage of coursework: a caseload or section that lacks an item which nearly everybody else has."""

from collections.abc import Iterator
from datetime import date

import numpy as np
import pandas as pd

from eduwatch.checks.context import MIN_GROUP_SIZE, CheckContext
from eduwatch.checks.finding import CheckName, Finding
from eduwatch.source_data.kinds.context import EnrolmentBatch

# A group is omitted if all of it lacks an item, and that is this improbable at the other students' rate.
MAX_PROBABILITY = 1e-6


def check_submissions(context: CheckContext) -> Iterator[Finding]:
    """Yield a finding if a whole caseload or section lacks an item of the dated coursework in `context`."""
    source, resolver = context.view.source, context.resolver
    reads_state = any(column == "state" for column, _ in context.settings.get_source_uses(context.name))
    if not (source.kind == "coursework" and source.time and "item" in source.column_mapping and reads_state):
        return
    counsellors = resolver.rosters.get_counsellor_cells(context.enrolments).codes
    for batch in resolver.read_batches(context.name, context.enrolments, context.as_of):
        if not len(indices := _find_omitted_rows(batch, context, counsellors)):
            continue
        since = date.fromordinal(batch.rows.day_ordinals[indices].min())
        enrolment_indices = batch.enrolment_indices[batch.group_indices[indices]]
        student_ids = context.get_student_ids(context.student_by_enrolment[enrolment_indices])
        yield Finding(
            CheckName.COVERAGE,
            context.name,
            since,
            f"The source '{context.name}' has no work that was due on {since} for a whole class of"
            f" {len(student_ids):,} students, while most other students have handed it in.",
            "Check whether the export omits a class, or whether that class has another deadline.",
            student_ids,
        )


def _find_omitted_rows(batch: EnrolmentBatch, context: CheckContext, counsellors: np.ndarray) -> np.ndarray:
    """Return the indices of the missing work in `batch` that a whole group lacks."""
    columns, enrolment_indices = batch.rows.columns, batch.enrolment_indices[batch.group_indices]
    is_missing = columns["state"].equals("missing")
    is_due = is_missing | (columns["state"].find_indices(["submitted", "late"]) >= 0)
    items = _combine_codes(context.enrolments.cohort.codes[enrolment_indices], columns["course"].codes)
    items = _combine_codes(items, columns["item"].codes)
    is_omitted = np.zeros(len(is_missing), bool)
    for keys in (counsellors[enrolment_indices], columns["section"].codes):
        groups = _combine_codes(items, keys)
        sizes, missing_counts = (np.bincount(groups, mask)[groups] for mask in (is_due, is_missing))
        item_sizes, item_missing_counts = (np.bincount(items, mask)[items] for mask in (is_due, is_missing))
        other_rates = (item_missing_counts - missing_counts + 1) / (
            item_sizes - sizes + 2
        )  # Laplace's estimate.
        is_omitted |= (
            (missing_counts == sizes)
            & (sizes >= MIN_GROUP_SIZE)
            & (other_rates < 0.5)
            & (other_rates**sizes < MAX_PROBABILITY)
        )
    return np.flatnonzero(is_omitted & is_missing)


def _combine_codes(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.asarray(pd.factorize(first.astype(np.int64) << 32 | second)[0])
