"""Episodes from any of the formats."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from rlhf_ray.datasets import minari_format, rllib_json, rllib_parquet
from rlhf_ray.datasets.assembly import Assembler
from rlhf_ray.datasets.columns import to_steps
from rlhf_ray.datasets.files import PARQUET_SUFFIX, find_files
from rlhf_ray.envs.spaces import Spaces
from rlhf_ray.episode import Episode
from rlhf_ray.errors import UserError

# Where some columns are, and how to get them. Getting them raises ValueError with the cause.
Part = tuple[str, Callable[[], Mapping[str, Any]]]


def read_episodes(
    source: str, spaces: Spaces | None = None, episode_limit: float | None = math.inf
) -> list[Episode]:
    """The episodes in a file, folder, glob or Minari dataset, unfinished ones too.

    With `spaces`, they are checked against the env and come back encoded. A `dones` at
    `episode_limit` steps is a time-out. With None for that, `dones` are refused as ambiguous.
    """
    assembler = Assembler(episode_limit)
    for where, columns in _parts(source):
        try:
            if steps := to_steps(columns()):
                assembler.add(steps.fitted_to(spaces) if spaces else steps)
        except (ValueError, TypeError, RecursionError) as error:
            raise UserError(f"{where}: {error}.") from None
    episodes = assembler.episodes()
    if not episodes:
        raise UserError(f"{source} holds no steps: give demonstrations with at least one.")
    return episodes


def _parts(source: str) -> Iterator[Part]:
    if folder := minari_format.locate(source):
        yield from minari_format.parts(folder)
        return
    for file in find_files(source):
        is_parquet = file.path.lower().endswith(PARQUET_SUFFIX)
        yield from (rllib_parquet if is_parquet else rllib_json).parts(file)
