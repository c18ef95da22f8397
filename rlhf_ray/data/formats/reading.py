"""Episodes from any of the formats."""

import math
import shlex
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from rlhf_ray.data.formats import minari_format, rllib_json, rllib_parquet
from rlhf_ray.data.formats.assembly import Assembler
from rlhf_ray.data.formats.columns import to_steps
from rlhf_ray.data.formats.files import PARQUET_SUFFIX, find_files
from rlhf_ray.data.formats.time_outs import likely_limits
from rlhf_ray.envs.spaces import Spaces
from rlhf_ray.episode import Episode
from rlhf_ray.errors import UserError, say

# Where some columns are, and how to get them. Getting them raises ValueError with the cause.
Part = tuple[str, Callable[[], Mapping[str, Any]]]


def read_episodes(
    source: str,
    spaces: Spaces | None = None,
    episode_limit: float | None = math.inf,
    *,
    recorded_limits: Collection[float] = (),
) -> list[Episode]:
    """The episodes in a file, folder, glob or Minari dataset, unfinished ones too.

    With `spaces`, they are checked against the env and come back encoded. A `dones` is a time-out
    at one of `recorded_limits`, or else at the env's `episode_limit`. They are refused as ambiguous
    if that is None, or finite and seemingly not the recording's.
    """
    assembler = Assembler()
    for path, parts in _files(source):
        for where, columns in parts:
            with _blaming(where):
                if steps := to_steps(columns()):
                    assembler.add(steps.fitted_to(spaces) if spaces else steps)
        with _blaming(path):
            assembler.end_file()
    if not recorded_limits and episode_limit != math.inf:
        _check_dones(source, assembler, episode_limit)
    episodes = assembler.episodes(recorded_limits or [episode_limit or math.inf])
    if not episodes:
        raise UserError(f"{source} holds no steps: give demonstrations with at least one.")
    if doubt := _doubt_about(episodes):
        say(f"Warning: in {source}, {doubt}.")
    return episodes


def _files(source: str) -> Iterator[tuple[str, Iterator[Part]]]:
    if folder := minari_format.locate(source):
        yield str(folder), minari_format.parts(folder)
        return
    for file in find_files(source):
        is_parquet = file.path.lower().endswith(PARQUET_SUFFIX)
        yield file.path, (rllib_parquet if is_parquet else rllib_json).parts(file)


@contextmanager
def _blaming(where: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, RecursionError) as error:
        raise UserError(f"{where}: {error}.") from None


def _check_dones(source: str, assembler: Assembler, episode_limit: float | None) -> None:
    lengths = assembler.done_lengths
    if lengths and episode_limit is None:
        raise UserError(
            f"{source}: its `dones` don't tell time-outs from terminations. "
            "Give the recording's --time-limit, or an --env that has it."
        )
    likely = set(likely_limits(lengths, assembler.longest))
    if others := sorted(likely - {episode_limit}):
        limits = sorted(likely | set(lengths) & {episode_limit})
        raise UserError(
            f"{source}: {sum(length in others for length in lengths):,} of {len(lengths):,} "
            f"episodes end after exactly {' or '.join(map(str, others))} steps, which isn't the "
            "env's time limit, and `dones` doesn't say whether they timed out. If they did, use "
            f"the file that `rlhf-ray data convert {shlex.quote(source)} NEW.json "
            f"{' '.join(f'--time-limit {limit}' for limit in limits)}` writes; if the task ended "
            "there, give it `--time-limit none`."
        )


def _doubt_about(episodes: Sequence[Episode]) -> str | None:
    """What sound data can look like, but a recorder's fault more often does."""
    steps = sum(map(len, episodes))
    unfinished = sum(not (each.terminated or each.truncated) for each in episodes)
    if unfinished > max(10, steps / 4):
        return (
            f"{unfinished:,} of {steps:,} steps lead to no other step, so episodes are read in "
            "pieces. Unless it was shuffled or thinned, check how new_obs was recorded"
        )
    if steps > len(episodes) and all((e.observations == e.observations[0]).all() for e in episodes):
        return (
            "no step changes the observation. Unless the env is like that, the recorder reused "
            "one array: record again, with a copy of each observation"
        )
    return None
