from functools import partial

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

from rlhf_ray.data.table import steps_of
from rlhf_ray.envs.spaces import Spaces
from rlhf_ray.episode import Episode
from rlhf_ray.feedback.query import places
from rlhf_ray.rewards.build import build_reward_model
from rlhf_ray.rewards.rankings import Ranking, Rankings
from tests.support import small

CPU = torch.device("cpu")
ACTIONS = 3


def clip_of(observations, rng, terminated=False):
    steps = len(observations) - 1
    actions, rewards = rng.integers(ACTIONS, size=steps), np.zeros(steps, np.float32)
    return Episode(observations.astype(np.float32), actions, rewards, terminated, not terminated)


def wandering(rng):
    """Ten points, each swinging about at its own pace."""
    phases, paces = rng.uniform(0, 2 * np.pi, 20), rng.uniform(0.02, 0.06, 20)
    return clip_of(np.sin(phases + paces * np.arange(31)[:, None]), rng)


def follows(clip):
    apart = np.linalg.norm(clip.observations[:, :2] - clip.observations[:, 10:12], axis=1)
    return (1 / (1 + (apart / 0.5) ** 2)).sum()


def parcels(rng):
    return clip_of(rng.random((11, 4)), rng)


def sorts(clip):
    return (clip.actions == np.where(clip.observations[:-1, 2] < 0.5, 0, 2)).sum()


def fit(groups, values):
    """A function that scores clips, after a simulated teacher has ranked each group."""
    spaces = Spaces(Box(-9, 9, groups[0][0].observations.shape[1:]), Discrete(ACTIONS))
    gather = partial(steps_of, spaces=spaces, device=CPU)
    given = [Ranking(tuple(clips), places(v)) for clips, v in zip(groups, values, strict=True)]
    model = build_reward_model(small(reward_model="sparse"), spaces, CPU)
    model.fit(Rankings(given, gather), np.random.default_rng(0))
    return lambda clips: model.clip_scores(gather(clips)).mean(0).numpy()


def agreement_on_fresh_clips(make_clip, wish, *, at_random=False):
    rng = np.random.default_rng(1_000)
    groups = [[make_clip(rng) for _ in range(5)] for _ in range(20)]
    values = [[rng.random() if at_random else wish(clip) for clip in clips] for clips in groups]
    fresh = [make_clip(rng) for _ in range(200)]
    return np.corrcoef(fit(groups, values)(fresh), [wish(clip) for clip in fresh])[0, 1]


WISHES = pytest.mark.parametrize(("make_clip", "wish"), [(wandering, follows), (parcels, sorts)])


@WISHES
def test_twenty_rankings_teach_a_wish(make_clip, wish):
    assert agreement_on_fresh_clips(make_clip, wish) > 0.9


@WISHES
def test_random_ranks_teach_nothing(make_clip, wish):
    assert abs(agreement_on_fresh_clips(make_clip, wish, at_random=True)) < 0.3


def stopping(rng, *, gently):
    path = rng.normal(0, 0.05, (rng.integers(20, 60), 6)).cumsum(0)
    path[-1] = path[-2] + (0 if gently else rng.normal(0, 0.2, 6))
    return clip_of(path, rng, terminated=True)


def test_three_rankings_tell_coming_to_rest_from_a_jolt():
    rng = np.random.default_rng(1_000)
    groups = [[stopping(rng, gently=i < 2) for i in range(5)] for _ in range(3)]
    score = fit(groups, [[1, 1, 0, 0, 0]] * 3)
    gentle, jolted = (score([stopping(rng, gently=g) for _ in range(30)]) for g in (True, False))
    assert (gentle[:, None] > jolted).mean() > 0.95
