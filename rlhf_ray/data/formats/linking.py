"""Give `new_obs` to steps that lack it: each one's is the next observation of its episode."""

from collections.abc import Sequence

import numpy as np

from rlhf_ray.data.formats.columns import Columns, check_lengths

ENDINGS = ("terminateds", "truncateds", "dones")


def joined(batches: Sequence[Columns]) -> Columns:
    """ValueError with the cause."""
    if len(batches) == 1:
        return batches[0]
    if len({frozenset(batch) for batch in batches}) > 1:
        raise ValueError("its batches have different columns. Keep each kind in a file of its own")
    for batch in batches:
        check_lengths(batch)
    return {role: np.concatenate([batch[role] for batch in batches]) for role in batches[0]}


def with_endings(columns: Columns) -> Columns:
    """An episode that is followed by a marked start has ended, and so has the last."""
    columns = dict(columns)
    starts = columns.pop("starts", None)
    if not any(role in columns for role in ENDINGS):
        has_ended = (
            np.zeros(len(columns["actions"])) if starts is None else np.append(starts[1:], 1)
        )
        columns["dones"] = has_ended
    return columns


def linked(columns: Columns, limit: float) -> tuple[Columns, bool]:
    """Also whether the episodes lack their last observations: those then repeat the one before.

    Where nothing marks time-outs, no episode is taken to be longer than `limit`.
    """
    observations, count = columns["obs"], len(columns["actions"])
    others = {role: column for role, column in columns.items() if role != "obs"}
    check_lengths(others)
    if len(observations) == count and "eps_id" in others:
        order = _by_episode(others["eps_id"], others.get("t"))
        observations, others = observations[order], {k: v[order] for k, v in others.items()}
    is_last = _last_steps(others, limit)
    if len(observations) == count + is_last.sum():
        rows = np.arange(count) + is_last.cumsum() - is_last
        return others | {"obs": observations[rows], "new_obs": observations[rows + 1]}, False
    if len(observations) == count + 1:  # as a loop that resets by itself leaves them
        observations = observations[:-1]
    check_lengths(others | {"obs": observations})
    following = observations[np.arange(count) + ~is_last]
    others.pop("t", None)  # it may skip, where the recorder did
    return others | {"obs": observations, "new_obs": following} | _numbered(is_last), True


def _numbered(is_last: np.ndarray) -> Columns:
    return {"eps_id": is_last.cumsum() - is_last}


def _by_episode(ids: np.ndarray, times: np.ndarray | None) -> np.ndarray:
    """An order that undoes interleaving, and sorting by another column."""
    _, firsts, numbers = np.unique(ids, return_index=True, return_inverse=True)
    episodes = firsts[numbers.ravel()]
    if times is not None:
        order = np.lexsort((times.ravel(), episodes))
        is_new = (np.diff(times.ravel()[order]) != 0) | (np.diff(episodes[order]) != 0)
        if is_new.all():  # or the ids are used again
            return order
    return np.argsort(episodes, kind="stable")


def _last_steps(columns: Columns, limit: float) -> np.ndarray:
    is_last = np.zeros(count := len(columns["actions"]), bool)
    for role in ENDINGS:
        if role in columns:
            if columns[role].size != count:
                raise ValueError(f"the column {role} must have one value for each step")
            is_last |= columns[role].ravel() != 0
    if "eps_id" in columns:
        is_last[:-1] |= columns["eps_id"][1:] != columns["eps_id"][:-1]
    if "t" in columns:
        is_last[:-1] |= np.diff(columns["t"].ravel()) != 1
    is_last[-1] = True
    if not {"truncateds", "eps_id", "t"} & columns.keys():
        starts = np.maximum.accumulate(np.append(0, is_last[:-1]) * np.arange(count))
        is_last |= (np.arange(count) - starts + 1) % limit == 0
    return is_last
