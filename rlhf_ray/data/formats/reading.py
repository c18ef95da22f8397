"""Episodes from any of the formats."""

import math
import shlex
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Literal

from rlhf_ray.data.formats import arrays, arrow_tables, csv_format, files, minari_format, rllib_json
from rlhf_ray.data.formats.assembly import Assembler
from rlhf_ray.data.formats.columns import Columns, Part, read_columns
from rlhf_ray.data.formats.frames import stacked
from rlhf_ray.data.formats.linking import ENDINGS, joined, linked, with_endings
from rlhf_ray.data.formats.names import Given
from rlhf_ray.data.formats.refusal import PICKLE
from rlhf_ray.data.formats.steps import StepColumns
from rlhf_ray.data.formats.time_outs import likely_limits
from rlhf_ray.envs.spaces import Spaces
from rlhf_ray.episode import Episode
from rlhf_ray.errors import UserError, say

Layout = Literal["batches", "arrays", "table"]  # RLlib's JSON; whole columns; a column a number


def read_episodes(
    source: str,
    spaces: Spaces | None = None,
    episode_limit: float | None = math.inf,
    *,
    recorded_limits: Collection[float] = (),
    names: Given | None = None,
    needs_rewards: bool = True,
) -> list[Episode]:
    """The episodes in a file, folder, glob or Minari dataset, unfinished ones too.

    With `spaces`, they are checked against the env and come back encoded. A `dones` is a time-out
    at one of `recorded_limits`, or else at the env's `episode_limit`. They are refused as ambiguous
    if that is None, or finite and seemingly not the recording's.
    """
    limits = recorded_limits or [episode_limit or math.inf]
    reader = _Reader(spaces, names or {}, needs_rewards, max(limits))
    for path, layout, parts in _files(source, reader.names):
        reader.read(path, layout, parts)
    if not recorded_limits and episode_limit != math.inf:
        _check_dones(source, reader.assembler, episode_limit)
    episodes = reader.assembler.episodes(limits)
    if not episodes:
        raise UserError(f"{source} holds no steps: give demonstrations with at least one.")
    if cut := reader.assembler.steps_cut:
        reader.notes.add(f"episodes that lack their last observation lose their last step: {cut:,}")
    for note in sorted(reader.notes):
        say(f"In {source}, {note}.")
    if doubt := _doubt_about(episodes):
        say(f"Warning: in {source}, {doubt}.")
    return [stacked(episode, spaces) for episode in episodes] if spaces else episodes


@dataclass
class _Reader:
    spaces: Spaces | None
    names: Given
    needs_rewards: bool
    limit: float
    assembler: Assembler = field(default_factory=Assembler)
    notes: set[str] = field(default_factory=set)

    def read(self, path: str, layout: Layout, parts: Iterator[Part]) -> None:
        unlinked = []  # an episode may go on in the next part
        for where, record in parts:
            with _blaming(where):
                columns = read_columns(record(), self.names, layout == "table")
                self._note_what_is_missing(columns, layout)
                if not len(columns["actions"]):
                    continue
                is_whole = layout == "arrays" or len(columns["obs"]) > len(columns["actions"])
                if "new_obs" in columns or is_whole:
                    self._add(columns, layout)
                else:
                    unlinked.append(columns)
        with _blaming(path):
            if unlinked:
                self._add(joined(unlinked), layout)
            self.assembler.end_file()

    def _note_what_is_missing(self, columns: Columns, layout: Layout) -> None:
        if "rewards" not in columns and self.needs_rewards:
            raise ValueError(
                "the column rewards is missing. Name it with demo_columns, or learn without "
                "rewards, with --preset preferences and people or a function as the teacher"
            )
        if "rewards" not in columns:
            self.notes.add("rewards are missing, and are read as 0")
        if layout != "batches" and not {*ENDINGS, "starts"} & columns.keys():
            self.notes.add("no column such as `done` says how episodes end, so they are unfinished")

    def _add(self, columns: Columns, layout: Layout) -> None:
        columns, lacks_last = columns if layout == "batches" else with_endings(columns), False
        if "new_obs" not in columns:
            columns, lacks_last = linked(columns, self.limit)
        steps = StepColumns.of(columns)
        if lacks_last:
            steps = replace(steps, cuts="all" if layout == "batches" else "unless terminated")
        self.assembler.add(steps.fitted_to(self.spaces) if self.spaces else steps)


def _files(source: str, names: Given) -> Iterator[tuple[str, Layout, Iterator[Part]]]:
    if folder := minari_format.locate(source):
        yield str(folder), "arrays", minari_format.parts(folder)
        return
    for file in files.find_files(source):
        ends_in = file.path.lower().endswith
        if ends_in(files.PICKLE_SUFFIXES):
            raise UserError(f"{file.path}: {PICKLE}.")
        if ends_in(files.ARROW_SUFFIXES):
            yield file.path, "table", arrow_tables.parts(file)
        elif ends_in(files.CSV_SUFFIXES):
            yield file.path, "table", csv_format.parts(file, names)
        elif ends_in(files.HDF5_SUFFIXES):
            yield file.path, "arrays", arrays.hdf5_parts(file)
        elif ends_in(files.NPZ_SUFFIX):
            yield file.path, "arrays", arrays.npz_parts(file)
        else:
            yield file.path, "batches", rllib_json.parts(file)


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
