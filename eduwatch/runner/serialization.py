"""Serialize tables as Arrow for inter-process transfer, and hash the input of a run."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from eduwatch.api.dataset import Dataset
from eduwatch.runner.protocol import Packet

Columns = pd.DataFrame | Mapping[str, pd.Series]

# Arrow restores these without pandas' metadata.
_NATIVE_DTYPES = ("float64", "float32", "int64", "bool", "str")


def pack_frames(*frames: Columns, compression: str | None = None) -> bytes:
    """Encode `frames` as consecutive Arrow streams, without their indices, which may contain student ids."""
    options = pa.ipc.IpcWriteOptions(compression=compression, use_threads=False)
    # The chunks reference the tables' buffers, so joining them is the only copy.
    chunks: list[bytes] = []
    sink = SimpleNamespace(write=chunks.append, closed=False)
    for table in map(_to_table, frames):
        with pa.ipc.new_stream(pa.PythonFile(sink, "w"), table.schema, options=options) as stream:
            stream.write_table(table)
    return b"".join(chunks)


def _to_table(frame: Columns) -> pa.Table:
    """Convert `frame`. `Table.from_pandas` takes twice as long, so it gets only the types that need it."""
    columns = dict(frame.items())
    others = {name: cells.array for name, cells in columns.items() if cells.dtype.name not in _NATIVE_DTYPES}
    converted = pa.table(pd.DataFrame(others), nthreads=1) if others else pa.table({})
    arrays = [
        converted[name] if name in others else pa.array(cells.values, from_pandas=False)
        for name, cells in columns.items()
    ]
    return pa.table(arrays, list(columns), metadata=converted.schema.metadata)


def unpack_frames(content: bytes | bytearray) -> Iterator[pd.DataFrame]:
    """Validate and decode each frame in `content`, a result of `pack_frames`."""
    for table in _read_tables(content):
        table.validate(full=True)
        yield table.to_pandas(use_threads=False)


def _read_tables(content: bytes | bytearray) -> Iterator[pa.Table]:
    source = pa.BufferReader(content)
    while source.tell() < source.size():
        yield pa.ipc.open_stream(source).read_all()


def pack_datasets(*datasets: Dataset) -> Packet:
    """Encode `datasets` as one packet, without their indices."""
    headers, frames = list[dict[str, Any]](), list[Columns]()
    for data in datasets:
        # Columns are named by index, so that names need not be strings and cannot collide with "target".
        columns = {str(index): cells for index, (_, cells) in enumerate(data.frame.items())}
        frames.append(columns if data.target is None else columns | {"target": data.target})
        headers.append(
            {
                "features": data.frame.columns.tolist(),
                "concern": list(data.concern.items()),
                "target": None if data.target is None else data.target.name,
            }
        )
    return Packet({"datasets": headers}, pack_frames(*frames))


def unpack_datasets(packet: Packet) -> list[Dataset]:
    """Decode a `packet` from `pack_datasets`. Each dataset has a default index."""
    datasets = []
    for header, table in zip(packet.header["datasets"], _read_tables(packet.body), strict=True):
        frame, has_target = table.to_pandas(use_threads=False), "target" in table.schema.names
        target = frame.pop("target").rename(header["target"]).copy() if has_target else None
        frame.columns = header["features"]
        datasets.append(Dataset(frame, target, dict(header["concern"])))
    return datasets


def compute_input_hash(*datasets: Dataset | None) -> str:
    """Return the SHA-256 of the values of `datasets`, independent of dtypes and memory layout."""
    hasher = hashlib.sha256()
    for data in filter(None, datasets):
        shape = [
            len(data.frame),
            list(map(str, data.frame)),
            sorted(data.concern.items()),
            data.target is None,
        ]
        hasher.update(json.dumps(shape).encode())
        for _, column in data.frame.items():
            hasher.update(_to_canonical_bytes(column))
        if data.target is not None:
            hasher.update(_to_canonical_bytes(data.target))
    return hasher.hexdigest()


def _to_canonical_bytes(column: pd.Series) -> bytes:
    if pd.api.types.is_numeric_dtype(column):
        numbers: np.ndarray = column.to_numpy("<f8", na_value=np.nan) + 0.0  # Normalizes -0.0 to 0.0.
        numbers[np.isnan(numbers)] = np.nan  # Normalize the NaN bit patterns.
        return b"n" + numbers.tobytes()
    codes, values = pd.factorize(column)
    return b"t" + json.dumps(list(map(str, values))).encode() + codes.astype("<i8").tobytes()
