"""A run's metrics: history.jsonl and TensorBoard events, both on one axis of env steps."""

import json
import os
import time
from collections.abc import Sequence

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary

from rlhf_ray.storage.run_folder import Run, write_atomically


class RunLog:
    """Writes straight through, so that a checkpoint's rows are always on disk before it is."""

    def __init__(self, run: Run, rows_kept: int, env_steps: int) -> None:
        """Rows past `rows_kept` belong to steps that a crash undid, and are dropped."""
        self._run = run
        write_atomically(run.history_path, _lines(run.history()[:rows_kept]))
        folder = run.path / "tensorboard"
        folder.mkdir(exist_ok=True)
        number = len(list(folder.iterdir()))
        self._events = EventsWriter(os.fspath(folder / "events"), f".{number:04d}")
        if number:
            restart = SessionLog(status=SessionLog.START)  # TensorBoard forgets the later steps
            self._events.write_event(Event(step=env_steps + 1, session_log=restart))

    def write(self, rows: Sequence[dict[str, float]]) -> None:
        if not rows:
            return
        with self._run.history_path.open("ab") as file:
            file.write(_lines(rows))
        for row in rows:
            values = [
                Summary.Value(tag=k, simple_value=v) for k, v in row.items() if k != "env_steps"
            ]
            event = Event(
                wall_time=time.time(), step=int(row["env_steps"]), summary=Summary(value=values)
            )
            self._events.write_event(event)
        self._events.flush()

    def close(self) -> None:
        self._events.close()


def _lines(rows: Sequence[dict[str, float]]) -> bytes:
    return "".join(json.dumps(row) + "\n" for row in rows).encode()
