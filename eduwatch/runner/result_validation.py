"""Validate a worker's payload, and convert it to a result indexed by student."""

import json

import pandas as pd

from eduwatch.api.algorithms import Result
from eduwatch.api.dataset import Dataset
from eduwatch.api.kinds import AlgorithmKind
from eduwatch.errors import Problem
from eduwatch.runner.protocol import Packet
from eduwatch.runner.serialization import unpack_frames


def validate_result(kind: AlgorithmKind, payload: Packet, data: Dataset) -> tuple[Result, pd.DataFrame]:
    """Decode `payload` as a result of `kind` for `data`, and return it, without details, with its outputs.

    Raise `Problem`, with a hint for the plugin's author, if it is invalid.
    """
    try:
        # Raises for text that is not valid UTF-8, which the store rejects.
        json.dumps(payload.header, ensure_ascii=False).encode()
        index = data.frame.index
        columns = next(unpack_frames(payload.body)).set_axis(index) if payload.body else pd.DataFrame()
        return kind.decode(payload.header, columns, data)
    except Problem:
        raise
    except Exception as error:  # The input is a plugin's, so any error fails only that plugin's run.
        raise Problem(
            f"The result cannot be read ({type(error).__name__}: {error}); see the plugin API."
        ) from None
