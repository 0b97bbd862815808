"""Apply the aggregates that plugins register. All but the built-in ones run in a worker."""

from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from eduwatch.errors import Problem
from eduwatch.runner.loader import BUILT_IN, LoadedPlugin
from eduwatch.runner.process_pool import run_task
from eduwatch.runner.protocol import Packet, Task
from eduwatch.runner.registry import PluginRegistry, discover_plugins
from eduwatch.runner.serialization import pack_frames, unpack_frames
from eduwatch.runner.worker import execute_task

TIMEOUT_SECONDS = 300


class PluginAggregator:
    """Applies the aggregates of installed plugins and of `workspace_directory`, discovered on first use."""

    def __init__(self, workspace_directory: Path | None = None) -> None:
        self._workspace_directory = workspace_directory

    @cached_property
    def registry(self) -> PluginRegistry:
        return discover_plugins(self._workspace_directory)

    def apply(self, name: str, rows: pd.DataFrame, student_count: int) -> np.ndarray:
        """Return the aggregate `name` of `rows` for each of `student_count` students, or raise `Problem`."""
        plugin = self.registry.get_aggregate_plugin(name)
        if rows.empty:
            return np.full(student_count, np.nan)
        packet = Packet({"name": name, "student_count": student_count}, pack_frames(rows))
        task = Task(f"{__name__}:execute_aggregate", vars(plugin), packet, TIMEOUT_SECONDS)
        reply = execute_task(task) if plugin.origin == BUILT_IN else run_task(task)
        if reply.status == "skipped":
            return np.full(student_count, np.nan)
        if reply.status == "failed":
            raise Problem(f"the aggregate '{name}' failed: {reply.error}")
        return next(unpack_frames(reply.payload.body))["value"].to_numpy(float)


def execute_aggregate(loaded_plugin: LoadedPlugin, packet: Packet) -> Packet:
    """Worker task: apply the aggregate that `packet` names to its rows, and return a value per student."""
    [rows] = unpack_frames(packet.body)
    students = rows["student"].unique()
    result: object = loaded_plugin.aggregates[packet.header["name"]](rows)
    hint = 'return a Series of numbers indexed by student, as rows.groupby("student").value.mean() does.'
    if not isinstance(result, pd.Series):
        raise Problem(f"It returned a {type(result).__name__}; {hint}")
    if not (result.index.is_unique and result.index.isin(students).all()):
        raise Problem(f"The index of its result has repeated or unknown students; {hint}")
    if (dtype := result.infer_objects().dtype).kind not in "biuf" and result.notna().any():
        raise Problem(f"Its result holds {dtype} values; {hint}")
    values = result.reindex(range(packet.header["student_count"])).to_numpy(float, na_value=np.nan)
    return Packet({}, pack_frames(pd.DataFrame({"value": np.where(np.isfinite(values), values, np.nan)})))
