"""Encode columns for the table `block_cache`, as compressed Arrow IPC streams."""

import numpy as np
import pyarrow as pa

from eduwatch.store.columns import DictionaryColumn

_WRITE_OPTIONS = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
_READ_OPTIONS = pa.ipc.IpcReadOptions(use_threads=False)


def pack_numbers(numbers: np.ndarray) -> bytes:
    """Serialize `numbers` as 64-bit integers."""
    return _serialize_array(pa.array(numbers, pa.int64()))


def unpack_numbers(data: bytes) -> np.ndarray:
    """Deserialize `data` written by `pack_numbers`."""
    return np.asarray(_deserialize_array(data))


def pack_column(column: DictionaryColumn) -> bytes:
    """Serialize `column` with the narrowest index type that fits."""
    codes = column.codes.astype(np.min_scalar_type(len(column.dictionary)))
    return _serialize_array(pa.DictionaryArray.from_arrays(codes, column.dictionary))


def unpack_column(data: bytes) -> DictionaryColumn:
    """Deserialize `data` written by `pack_column`."""
    array = _deserialize_array(data)
    return DictionaryColumn(array.indices.to_numpy(), array.dictionary)


def _serialize_array(array: pa.Array) -> bytes:
    batch, sink = pa.record_batch([array], names=["values"]), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema, options=_WRITE_OPTIONS) as writer:
        writer.write_batch(batch)
    return bytes(sink.getvalue())


def _deserialize_array(data: bytes) -> pa.Array:
    return pa.ipc.open_stream(data, options=_READ_OPTIONS).read_next_batch().column(0)
