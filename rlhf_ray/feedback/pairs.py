"""The answers as plain arrays of better and worse clips, for other trainers."""

import io
from contextlib import closing
from itertools import permutations
from pathlib import Path

import numpy as np

from rlhf_ray.envs.spaces import Spaces
from rlhf_ray.episode import Episode
from rlhf_ray.errors import UserError
from rlhf_ray.feedback.dataset import own_actions
from rlhf_ray.feedback.store import Store
from rlhf_ray.storage.run_folder import Run, write_output


def write_pairs(run: Run, spaces: Spaces, file: Path) -> int:
    """Each pair that an answer about the current goal tells apart. Returns how many."""
    if file.suffix.lower() != ".npz":
        raise UserError(f"Give {file} a name that ends in .npz.")
    clips, firsts, pairs = list[Episode](), dict[str, int](), []
    with closing(Store(run.feedback_path, read_only=True)) as store:
        for answer in store.answers():
            ranked = permutations(enumerate(answer.ranks or ()), 2)
            if apart := [(i, j) for (i, first), (j, second) in ranked if first < second]:
                if answer.query not in firsts:
                    firsts[answer.query] = len(clips)
                    clips += store.clips(answer.query)
                pairs.append(np.array(apart) + firsts[answer.query])
    if not pairs:
        raise UserError(f"{run.path} holds no answer that prefers one clip to another.")
    better, worse = np.concatenate(pairs).T
    np.savez_compressed(
        content := io.BytesIO(),
        better=better,
        worse=worse,
        lengths=[len(clip) for clip in clips],
        terminated=[clip.terminated for clip in clips],
        observations=np.concatenate([clip.observations for clip in clips]),
        actions=np.concatenate([own_actions(clip, spaces) for clip in clips]),
        rewards=np.concatenate([clip.rewards for clip in clips]),
    )
    write_output(file, content.getvalue())
    return len(better)
