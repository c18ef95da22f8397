"""Minari datasets, in and out. `minari:ID` names one in Minari's own local folder."""

import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate

from rlhf_ray.data.formats.columns import Part, episode_record
from rlhf_ray.episode import Episode
from rlhf_ray.errors import UserError, one_line

PREFIX = "minari:"


def _minari() -> Any:
    try:
        import minari
    except ImportError:
        raise UserError(
            "Minari datasets need the minari extra: pip install 'rlhf-ray[minari]'."
        ) from None
    return minari


def locate(source: str) -> Path | None:
    """The data folder, if `source` is a Minari dataset. Nothing is downloaded."""
    if source.startswith(PREFIX):
        dataset_id = source.removeprefix(PREFIX)
        folder = _minari().storage.get_dataset_path(dataset_id) / "data"
        if not folder.exists():
            raise UserError(
                f"Minari has no local dataset {dataset_id}: run `minari download {dataset_id}`."
            )
        return folder
    folders = (Path(source) / "data", Path(source))
    return next((f for f in folders if (f / "metadata.json").is_file() and _is_minari(f)), None)


def _is_minari(folder: Path) -> bool:
    return b'"minari_version"' in (folder / "metadata.json").read_bytes()


def parts(folder: Path) -> Iterator[Part]:
    minari = _minari()
    try:
        metadata = minari.dataset.minari_storage.MinariStorage.read_raw_metadata(folder)
        if not {"observation_space", "action_space"} <= metadata.keys():
            # Minari would build the env that the file names, to find them.
            raise ValueError("it doesn't state its spaces. Save it again with a newer Minari")
        dataset = minari.MinariDataset(folder)
        for number, episode in enumerate(dataset.iterate_episodes()):
            [facts] = dataset.storage.get_episode_metadata([episode.id])
            columns = partial(
                _record, episode, dataset.observation_space, number, facts.get("seed")
            )
            yield f"{folder}, episode {number}", columns
    except Exception as error:  # each of Minari's backends has errors of its own
        raise UserError(f"Can't read the Minari dataset {folder}: {one_line(error)}.") from None


def _record(episode: Any, space: spaces.Space, number: int, seed: Any) -> dict[str, Any]:
    observations, steps = episode.observations, len(episode.rewards)
    if isinstance(space, spaces.Dict | spaces.Tuple):
        each = iterate(batch_space(space, steps + 1), observations)
        observations = [spaces.flatten(space, observation) for observation in each]
    endings = episode.terminations[-1:].any(), episode.truncations[-1:].any()
    record = episode_record(Episode(observations, episode.actions, episode.rewards, *endings))
    if seed is not None:
        record["reset_seed"] = np.full(steps, int(seed))
    return record | {"eps_id": np.full(steps, number)}


def write_minari(destination: str, episodes: Sequence[Episode]) -> None:
    """Its spaces are the smallest that hold the data."""
    minari, dataset_id = _minari(), destination.removeprefix(PREFIX)
    actions = np.concatenate([episode.actions for episode in episodes])
    action_space: spaces.Space
    if actions.dtype.kind == "f":
        action_space = spaces.Box(-np.inf, np.inf, actions.shape[1:], actions.dtype.type)
    else:
        start: Any = np.minimum(actions.min(axis=0), 0)
        sizes = actions.max(axis=0) + 1 - start
        action_space = (spaces.MultiDiscrete if sizes.ndim else spaces.Discrete)(sizes, start=start)
    low = np.min([episode.observations.min(axis=0) for episode in episodes], axis=0)
    high = np.max([episode.observations.max(axis=0) for episode in episodes], axis=0)
    buffers = []
    for number, episode in enumerate(episodes):
        record = episode_record(episode)
        buffers.append(
            minari.data_collector.EpisodeBuffer(
                id=number,
                seed=episode.seed,
                observations=episode.observations,
                actions=episode.actions,
                rewards=episode.rewards,
                terminations=record["terminateds"],
                truncations=record["truncateds"],
            )
        )
    try:
        with warnings.catch_warnings(action="ignore"):  # about an author and a permalink
            minari.create_dataset_from_buffers(
                dataset_id,
                buffers,
                observation_space=spaces.Box(
                    np.asarray(low), np.asarray(high), np.shape(low), low.dtype.type
                ),
                action_space=action_space,
                jpeg_encoding=False,
            )
    except (ValueError, TypeError, OSError) as error:
        raise UserError(
            f"Can't write {destination}: {one_line(error)} Give a new id such as "
            f"{PREFIX}mine/lander-v0."
        ) from None
