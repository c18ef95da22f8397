"""Where recorded episodes go."""

import os
import secrets
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from rlhf_ray.data.formats.reading import read_episodes
from rlhf_ray.data.formats.rllib_json import append_episodes, write_episodes
from rlhf_ray.envs.spaces import Spaces
from rlhf_ray.episode import Episode
from rlhf_ray.errors import UserError


class _Addition(NamedTuple):
    file: Path
    size_before: int
    size_after: int
    steps: int


class SavedEpisodes:
    """A `.json` file, or a folder with a file for each episode. What is there already stays."""

    def __init__(self, path: Path, spaces: Spaces) -> None:
        self._path, self._spaces = path, spaces
        self._is_one_file = path.suffix.lower() in (".json", ".jsonl") and not path.is_dir()
        folder = path.parent if self._is_one_file else path
        try:
            folder.mkdir(parents=True, exist_ok=True)
            # Before anyone plays: find out that we can write, and get RLlib's slow import done.
            probe = folder / f".{secrets.token_hex(8)}"
            write_episodes(probe, [], spaces)
            probe.unlink()
        except OSError as error:
            raise UserError(
                f"Can't write to {folder}: {error.strerror}. "
                "Give --out a folder, or a file that ends in .json."
            ) from None
        files = [path] if self._is_one_file else path.rglob("[!.]*.json")
        has_some = any(file.is_file() and file.stat().st_size for file in files)
        earlier = read_episodes(str(path), spaces) if has_some else []  # they must fit this env
        self.episodes, self.steps = len(earlier), sum(map(len, earlier))
        self._last: _Addition | None = None

    def add(self, episode: Episode) -> None:
        """On disk when this returns."""
        if self._is_one_file:
            file, size = self._path, self._path.stat().st_size if self._path.exists() else 0
            append_episodes(file, [episode], self._spaces)
        else:
            name = f"episode-{datetime.now():%Y%m%d-%H%M%S-%f}-{secrets.token_hex(2)}.json"
            write_episodes(file := self._path / name, [episode], self._spaces)
            size = 0
        self._last = _Addition(file, size, file.stat().st_size, len(episode))
        self.episodes += 1
        self.steps += len(episode)

    def take_back(self) -> None:
        """The episode that was added last."""
        assert self._last
        file, size_before, size_after, steps = self._last
        if file.stat().st_size != size_after:
            raise OSError(0, "something else has written to its file")
        if size_before:
            os.truncate(file, size_before)
        else:
            file.unlink()
        self._last = None
        self.episodes -= 1
        self.steps -= steps
