"""Parquet and Arrow files. A row is a step, a trajectory of imitation's, or RLlib's own."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import msgpack
import numpy as np

from rlhf_ray.data.formats.arrays import Lazy
from rlhf_ray.data.formats.columns import Part, episode_record
from rlhf_ray.data.formats.files import READ_ERRORS, DataFile
from rlhf_ray.data.formats.names import role_of
from rlhf_ray.data.formats.packed import MAX_COLUMN_BYTES
from rlhf_ray.data.formats.rllib_json import WRAPPERS, single_agent
from rlhf_ray.episode import Episode
from rlhf_ray.errors import UserError, one_line

_ROWS_AT_ONCE = 4_096
_LISTED_BY_STEP = ("rewards", "terminateds", "dones")


def parts(entry: DataFile) -> Iterator[Part]:
    import pyarrow as pa

    row = 1
    try:
        with entry.open() as stream:
            for batch in _batches(stream, entry.path):
                columns = Lazy(batch.schema.names, partial(_plain, batch))
                if _has_a_row_a_step(batch.schema):
                    where = f"{entry.path}, rows {row} to {row + len(batch) - 1}"
                    yield where, partial(_steps, columns)
                else:
                    for at in range(len(batch)):
                        yield f"{entry.path}, row {row + at}", partial(_row, batch.slice(at, 1))
                row += len(batch)
    except (*READ_ERRORS, pa.ArrowException, ValueError) as error:
        raise UserError(f"Can't read {entry.path}, row {row}: {one_line(error)}") from None


def _batches(stream: Any, path: str) -> Iterator[Any]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    magic = stream.read(6)
    stream.seek(0)
    if magic == b"ARROW1":
        return map((file := pa.ipc.open_file(stream)).get_batch, range(file.num_record_batches))
    if not path.lower().endswith(".parquet"):
        return pa.ipc.open_stream(stream)
    file = pq.ParquetFile(stream)
    groups = (file.metadata.row_group(i) for i in range(file.num_row_groups))
    if any(group.total_byte_size > MAX_COLUMN_BYTES for group in groups):
        raise UserError(
            f"{path} has a row group over {MAX_COLUMN_BYTES:,} bytes: write smaller files."
        )
    return file.iter_batches(_ROWS_AT_ONCE)


def _has_a_row_a_step(schema: Any) -> bool:
    names = set(schema.names)
    if names <= set(WRAPPERS) or "policy_batches" in names or {"acts", "infos"} <= names:
        return False
    kinds = [each.type for each in schema if role_of(each.name) in _LISTED_BY_STEP]
    return not any(hasattr(getattr(kind, "storage_type", kind), "value_type") for kind in kinds)


def _plain(batch: Any, name: str) -> Any:
    """An extension type's own conversion may unpickle, so its storage is read instead."""
    column = batch[name]
    values = getattr(column, "storage", column).to_pylist()
    shape = getattr(column.type, "shape", None)
    return np.reshape(values, (len(values), *shape)) if shape else values


def _steps(columns: Mapping[str, Any]) -> Mapping[str, Any]:
    agents = set(map(str, columns["agent_id"])) if "agent_id" in columns else ()
    if len(agents) > 1:
        raise ValueError(
            f"it has {len(agents)} agents ({', '.join(sorted(agents))}). Keep only one"
        )
    return columns


def _row(batch: Any) -> Mapping[str, Any]:
    names = [name for name in batch.schema.names if name != "infos"]
    row = {name: _plain(batch, name)[0] for name in names}
    if isinstance(row.get("item"), bytes):
        return _episode(row["item"])
    if "type" in row or row.keys() <= set(WRAPPERS):
        return single_agent(row)
    if isinstance(has_ended := row.get("terminal"), bool):  # imitation's, of time-outs too
        is_last = np.arange(count := len(row.get("acts", ()))) == count - 1
        row["terminal"] = is_last & has_ended
    return row


def _episode(packed: bytes) -> dict[str, Any]:
    try:
        state = msgpack.unpackb(packed, object_hook=_array, strict_map_key=False)
        played = (
            state[k]["data"][state[k]["lookback"] :] for k in ("observations", "actions", "rewards")
        )
        observations, actions, rewards = played
        ending = state["is_terminated"], state["is_truncated"]
        record = episode_record(Episode(observations, actions, rewards, *ending))
        times = state["t_started"] + np.arange(len(rewards))
        return record | {"eps_id": np.full(len(rewards), str(state["id_"])), "t": times}
    except (KeyError, msgpack.UnpackException) as error:
        raise ValueError(
            f"this isn't a single-agent RLlib episode with array observations ({error!r})"
        ) from None


def _array(value: dict) -> Any:
    """msgpack-numpy's encoding. Its own decoder would unpickle arrays of objects."""
    if b"nd" not in value:
        return value
    if value.get(b"kind") in (b"O", b"V") or np.dtype(value[b"type"]).kind not in "biuf":
        return None
    return np.frombuffer(value[b"data"], value[b"type"]).reshape(value.get(b"shape", ()))
