"""A checkpoint's files: safetensors for arrays, and JSON for the rest, with checksums."""

import json
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from rlhf_ray.config.config import Config
from rlhf_ray.config.migrations import upgraded_progress, upgraded_settings
from rlhf_ray.episode import Episode
from rlhf_ray.errors import UserError
from rlhf_ray.storage.run_folder import check_version, write_atomically

FORMAT_VERSION = 1
CHECKPOINT_INDEX = "checkpoint.json"  # written last, so a checkpoint that has one is whole
_EPISODE_FACTS = ("terminated", "truncated", "seed", "epsilon")


class DamagedCheckpoint(UserError):
    pass


class CheckpointWriter:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / CHECKPOINT_INDEX).unlink(missing_ok=True)
        self._folder = folder
        self._checksums: dict[str, int] = {}
        self.values: dict[str, Any] = {"progress": {}}

    def add_counters(self, counters: Any) -> None:
        """A dataclass of plain values. All parts' counters share one table."""
        self.values["progress"] |= asdict(counters)

    def add_arrays(self, name: str, arrays: dict[str, np.ndarray]) -> None:
        content = safetensors.numpy.save({k: np.asarray(v, order="C") for k, v in arrays.items()})
        write_atomically(self._folder / f"{name}.safetensors", content)
        self._checksums[name] = zlib.crc32(content)

    def add_episodes(self, name: str, episodes: Sequence[Episode]) -> None:
        arrays = {f"{i}.{k}": v for i, e in enumerate(episodes) for k, v in e.arrays().items()}
        self.add_arrays(name, arrays)
        self.values[name] = [{k: getattr(e, k) for k in _EPISODE_FACTS} for e in episodes]

    def finish(self) -> None:
        index = {"version": FORMAT_VERSION, "checksums": self._checksums, "values": self.values}
        write_atomically(self._folder / CHECKPOINT_INDEX, json.dumps(index, indent=1).encode())


class CheckpointReader:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        try:
            index = json.loads((folder / CHECKPOINT_INDEX).read_bytes())
            check_version(index["version"], FORMAT_VERSION, folder)
            self._checksums: dict[str, int] = index["checksums"]
            self.values: dict[str, Any] = index["values"]
        except OSError, ValueError, KeyError:
            raise DamagedCheckpoint(
                f"{folder} is incomplete: it has no whole {CHECKPOINT_INDEX}."
            ) from None

    @property
    def config(self) -> Config:
        return Config(**upgraded_settings(self.values["settings"]))

    def fill(self, counters: Any) -> None:
        """The inverse of `add_counters`. One that is newer than the checkpoint is left as it is."""
        stored = upgraded_progress(self.values["progress"])
        vars(counters).update({name: stored[name] for name in asdict(counters) if name in stored})

    def arrays(self, name: str) -> dict[str, np.ndarray]:
        path = self._folder / f"{name}.safetensors"
        content = path.read_bytes() if path.exists() else b""
        if zlib.crc32(content) != self._checksums[name]:
            raise DamagedCheckpoint(f"{path} is damaged.")
        return safetensors.numpy.load(content)

    def numbered(self, prefix: str) -> Iterator[dict[str, np.ndarray]]:
        """The arrays whose names start so, in the order written."""
        return (self.arrays(name) for name in self._checksums if name.startswith(prefix))

    def episodes(self, name: str) -> list[Episode]:
        values = [dict(facts) for facts in self.values[name]]
        for key, array in self.arrays(name).items():
            number, _, field = key.partition(".")
            values[int(number)][field] = array
        return [Episode(**each) for each in values]
