"""Learner: model inputs that lie far outside the training data."""

import numpy as np
import pandas as pd

# A feature has shifted if this share of the current values is outside the whole range of the training values.
MIN_OUTSIDE_SHARE = 0.5
# With fewer values the range means little: a count of submissions moves with every deadline.
MIN_DISTINCT_VALUES, MIN_STUDENT_COUNT = 10, 30


def find_shifted_features(training: pd.DataFrame, current: pd.DataFrame) -> list[str]:
    """Return the numeric columns of `current` whose known values are mostly outside those of `training`."""
    shifted_names = []
    for name in current.select_dtypes("number"):
        known, values = (frame[name].to_numpy(float, na_value=np.nan) for frame in (training, current))
        known, values = known[~np.isnan(known)], values[~np.isnan(values)]
        if (
            min(len(known), len(values)) >= MIN_STUDENT_COUNT
            and ((values < known.min()) | (values > known.max())).mean() >= MIN_OUTSIDE_SHARE
            and len(np.unique(known)) >= MIN_DISTINCT_VALUES
        ):
            shifted_names.append(str(name))
    return shifted_names
