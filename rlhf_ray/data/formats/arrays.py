"""Arrays in .npz and HDF5 files: imitation's, Stable-Baselines', D4RL's and d3rlpy's."""

import re
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from rlhf_ray.data.formats.columns import Part, side_by_side
from rlhf_ray.data.formats.files import READ_ERRORS, DataFile, reading_order
from rlhf_ray.data.formats.names import role_of
from rlhf_ray.errors import UserError, one_line

MAX_ARRAY_BYTES = 2**34
_DEEPEST_GROUP = 4


class Lazy(Mapping[str, Any]):
    """Files hold much else, some of it pickled, so a column is read only when it is asked for."""

    def __init__(self, names: Iterable[str], read: Callable[[str], Any]) -> None:
        self._names, self._read = dict.fromkeys(names), read

    def __getitem__(self, name: str) -> Any:
        return self._read(name)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def npz_parts(entry: DataFile) -> Iterator[Part]:
    try:
        with entry.open() as stream, zipfile.ZipFile(stream) as archive:
            arrays = npz_arrays(archive)
            is_imitation = {"obs", "acts", "terminal", "indices"} <= arrays.keys()
            yield entry.path, partial(_imitation if is_imitation else lambda same: same, arrays)
    except READ_ERRORS as error:
        raise UserError(f"Can't read {entry.path} as .npz: {one_line(error)}.") from None


def npz_arrays(archive: zipfile.ZipFile) -> Lazy:
    names = [name.removesuffix(".npy") for name in archive.namelist()]
    return Lazy(names, partial(_npz_array, archive))


def _npz_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    try:
        _check_size(name, archive.getinfo(f"{name}.npy").file_size)
        with archive.open(f"{name}.npy") as member:
            return np.lib.format.read_array(member, allow_pickle=False)
    except (*READ_ERRORS, KeyError, MemoryError, ValueError) as error:
        cause = one_line(error)
        if "allow_pickle" in cause:
            cause = "it is pickled, and pickles can run code. Save it as one np.concatenate"
        raise ValueError(f"can't read the column {name}: {cause}") from None


def _check_size(name: str, size: int) -> None:
    if size > MAX_ARRAY_BYTES:
        raise ValueError(f"{name} is over {MAX_ARRAY_BYTES:,} bytes. Split the file")


def _imitation(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """It calls time-outs terminal too."""
    record = {name: arrays[name] for name in ("obs", "acts", "rews") if name in arrays}
    stops = np.append(arrays["indices"], len(record["acts"])).astype(int)
    lengths, has_ended = np.diff(stops, prepend=0), arrays["terminal"]
    if (lengths <= 0).any() or len(has_ended) != len(lengths):
        raise ValueError("its indices and terminal don't fit its steps")
    dones = np.zeros(stops[-1], bool)
    dones[stops - 1] = has_ended
    return record | {"dones": dones, "eps_id": np.repeat(np.arange(len(lengths)), lengths)}


def hdf5_parts(entry: DataFile) -> Iterator[Part]:
    import h5py

    try:
        with entry.open() as stream, h5py.File(stream, "r") as file:
            if "observations_0" in file and "terminated_0" in file:
                yield from _d3rlpy(file, entry.path)
            else:
                groups = list(_episode_groups(file)) or [file]
                for group in groups:
                    where = entry.path + f", {group.name}" * (group != file)
                    yield where, partial(Lazy, group, partial(_hdf5_array, group))
    except READ_ERRORS as error:
        raise UserError(f"Can't read {entry.path} as HDF5: {one_line(error)}.") from None


def _episode_groups(group: Any, depth: int = 0) -> Iterator[Any]:
    """The outermost that hold actions: the whole file, or one for each episode."""
    import h5py

    if any(role_of(name) == "actions" for name in group):
        yield group
    elif depth < _DEEPEST_GROUP:
        for name in sorted(group, key=reading_order):
            if _is_inside(group, name) and isinstance(group[name], h5py.Group):
                yield from _episode_groups(group[name], depth + 1)


def _is_inside(group: Any, name: str) -> bool:
    """A link or a dataset can name another file on this machine."""
    import h5py

    if not isinstance(group.get(name, getlink=True), h5py.HardLink):
        return False
    return not any(getattr(group[name], kind, None) for kind in ("external", "is_virtual"))


def _hdf5_array(group: Any, name: str, depth: int = 0) -> np.ndarray:
    """A group is a Dict, whose parts Gymnasium flattens in the order of their names."""
    import h5py

    try:
        if not _is_inside(group, name) or depth > _DEEPEST_GROUP:
            raise ValueError(f"{name} is missing, or is a link. Store its values in the file")
        if isinstance(stored := group[name], h5py.Group):
            return side_by_side([_hdf5_array(stored, part, depth + 1) for part in sorted(stored)])
        _check_size(name, stored.nbytes)
        return stored[()]
    except (OSError, KeyError) as error:
        raise ValueError(f"can't read the column {name}: {one_line(error)}") from None


def _d3rlpy(file: Any, path: str) -> Iterator[Part]:
    def episode(number: int) -> dict[str, Any]:
        roles = ("observations", "actions", "rewards")
        record = {role: _hdf5_array(file, f"{role}_{number}") for role in roles}
        is_last = np.arange(count := len(record["actions"])) == count - 1
        has_terminated = bool(_hdf5_array(file, f"terminated_{number}"))
        ending = {"terminateds": is_last & has_terminated, "dones": is_last}
        return record | ending

    for number in range(sum(bool(re.fullmatch(r"terminated_\d+", name)) for name in file)):
        yield f"{path}, episode {number}", partial(episode, number)
