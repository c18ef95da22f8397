"""RLlib's newer recordings: Parquet, with a row for each step or for each packed episode."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import msgpack
import numpy as np

from rlhf_ray.data.formats.columns import OPTIONAL, REQUIRED, episode_record
from rlhf_ray.data.formats.files import READ_ERRORS, DataFile
from rlhf_ray.data.formats.packed import MAX_COLUMN_BYTES, unpack
from rlhf_ray.data.formats.refusal import other_format
from rlhf_ray.episode import Episode
from rlhf_ray.errors import UserError, one_line

_EPISODE_COLUMN = "item"
_ROWS_AT_ONCE = 4_096


def parts(entry: DataFile) -> Iterator[tuple[str, Callable[[], dict[str, Any]]]]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    row = 1
    try:
        with entry.open() as stream:
            file = pq.ParquetFile(stream)
            groups = (file.metadata.row_group(i) for i in range(file.num_row_groups))
            if any(group.total_byte_size > MAX_COLUMN_BYTES for group in groups):
                raise UserError(
                    f"{entry.path} has a row group over {MAX_COLUMN_BYTES:,} bytes: "
                    "write smaller files."
                )
            known = (*REQUIRED, *OPTIONAL, "agent_id", _EPISODE_COLUMN)
            names = [name for name in file.schema_arrow.names if name in known]
            if not {"obs", _EPISODE_COLUMN} & set(names):
                difference = "its columns aren't RLlib's"
                raise UserError(f"{entry.path}: {other_format(difference)}.")
            for batch in file.iter_batches(_ROWS_AT_ONCE, columns=names):
                if _EPISODE_COLUMN in names:
                    for offset, packed in enumerate(_plain(batch[_EPISODE_COLUMN])):
                        yield f"{entry.path}, row {row + offset}", partial(_episode, packed)
                else:
                    where = f"{entry.path}, rows {row} to {row + len(batch) - 1}"
                    yield where, partial(_steps, {name: _plain(batch[name]) for name in names})
                row += len(batch)
    except (*READ_ERRORS, pa.ArrowException, ValueError) as error:
        raise UserError(f"Can't read {entry.path}, row {row}: {one_line(error)}") from None


def _plain(column: Any) -> Any:
    """An extension type's own conversion may unpickle, so its storage is read instead."""
    values = getattr(column, "storage", column).to_pylist()
    shape = getattr(column.type, "shape", None)
    return np.reshape(values, (len(values), *shape)) if shape else values


def _steps(columns: dict[str, Any]) -> dict[str, Any]:
    if len(agents := set(map(str, columns.pop("agent_id", ())))) > 1:
        raise ValueError(
            f"it has {len(agents)} agents ({', '.join(sorted(agents))}). Keep only one"
        )
    for name in ("obs", "new_obs", "actions"):
        if name in columns and isinstance(columns[name][0], str | bytes):
            try:
                columns[name] = [unpack(value) for value in columns[name]]
            except ValueError as error:
                raise ValueError(f"can't read the column {name}: {error}") from None
    return columns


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
