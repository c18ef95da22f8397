from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces

from rlhf_ray import UserError
from rlhf_ray.data.table import steps_of
from rlhf_ray.envs.spaces import Spaces
from rlhf_ray.episode import Episode
from rlhf_ray.feedback.query import places
from rlhf_ray.rewards import augment
from rlhf_ray.rewards.build import build_reward_model
from rlhf_ray.rewards.model import REWARD_SIZE
from rlhf_ray.rewards.neural import PreferenceTransformer
from rlhf_ray.rewards.rankings import Ranking, Rankings
from tests.support import PLAIN, episode, small
from tests.toy_envs import prefers_the_target

CPU = torch.device("cpu")
IMAGES = Spaces(spaces.Box(0, 255, (1, 36, 36), np.uint8), spaces.Discrete(2))


def walks(rng, count):
    starts, moves = rng.uniform(-1, 2, (count, 1)), rng.normal(0, 0.1, (count, 21))
    return [episode(path, [0] * 20) for path in starts + moves.cumsum(axis=1)]


def fitted(make_clips, value, spaces=PLAIN, **settings):
    rng = np.random.default_rng(0)
    groups = [tuple(make_clips(rng, size)) for size in [5, 2] * 12]
    given = [Ranking(clips, places([value(clip) for clip in clips])) for clips in groups]
    rankings = Rankings(given, gather := partial(steps_of, spaces=spaces, device=CPU))
    model = build_reward_model(small(**settings), spaces, CPU)
    model.calibrate(rankings.clips)
    model.fit(rankings, rng)
    model.normalise(rankings.clips)
    unseen = make_clips(rng, 50)
    scores = model.clip_scores(gather(unseen)).mean(0)
    return model, rankings.clips, np.corrcoef(scores, [value(clip) for clip in unseen])[0, 1]


@pytest.mark.parametrize("kind", ["sparse", "linear", "mlp", "transformer"])
def test_each_model_learns_from_mixed_rankings_and_pairs(kind):
    model, clips, fit = fitted(walks, prefers_the_target, reward_model=kind)
    assert fit > 0.7  # the transformer's is about 0.8, and moves with the CPU's rounding
    rewards = model.member_rewards(clips).mean(0)
    assert rewards.abs().mean().item() == pytest.approx(REWARD_SIZE, rel=1e-3)


@pytest.mark.parametrize("kind", ["linear", "mlp"])
def test_a_guide_is_fainter(kind):
    model, clips, _ = fitted(walks, prefers_the_target, reward_model=kind)
    model.normalise(clips, as_guide=True)
    assert model.rewards(clips, 0).abs().mean().item() == pytest.approx(REWARD_SIZE / 4, rel=1e-3)


def test_images_get_a_convolutional_model():
    def shades(rng, count):
        return [
            Episode(
                np.full((2, 1, 36, 36), shade, np.uint8),
                np.int64([0]),
                np.float32([0]),
                True,
                False,
            )
            for shade in rng.integers(256, size=count)
        ]

    _, _, fit = fitted(shades, lambda clip: clip.observations.mean(), IMAGES, reward_updates=15)
    assert fit > 0.8
    with pytest.raises(UserError, match="reward_model=mlp"):
        build_reward_model(small(reward_model="linear"), IMAGES, CPU)


def test_rune_adds_the_decayed_standard_deviation():
    model, clips, _ = fitted(walks, prefers_the_target, rune=0.05, reward_model="linear")
    members = model.member_rewards(clips).numpy()
    expected = members.mean(axis=0) + 0.05 * (1 - 1e-5) ** 70_000 * members.std(axis=0)
    assert members.std(axis=0).min() > 0
    assert model.rewards(clips, 70_000).numpy() == pytest.approx(expected, abs=1e-6)


@torch.no_grad()
def test_the_transformer_weighs_causal_rewards_by_attention():
    torch.manual_seed(0)
    transformer, steps = PreferenceTransformer(), torch.randn(1, 16, 64)
    queries, keys, rewards = (part[0, :10] for part in transformer.parts(steps))
    weights = (queries @ keys.T / 8).softmax(dim=1).mean(dim=0)
    steps[0, 10:] = 99  # later steps change nothing before them
    scores = transformer(steps, (torch.arange(16) < 10)[None])[0]
    assert torch.allclose(scores[:10], 10 * weights * rewards[:, 0], atol=1e-4)
    assert (scores[10:] == 0).all()


def test_surf_crops_45_to_55_of_60_steps_alike_in_a_pair():
    pair = Ranking((episode(range(61), [0] * 60),) * 2, (1, 2))
    crops = augment.cropped([pair] * 100, np.random.default_rng(0))
    lengths = np.array([[len(clip) for clip in crop.clips] for crop in crops])
    assert (lengths[:, 0] == lengths[:, 1]).all()
    assert (lengths.min(), lengths.max()) == (45, 55)
    assert sum(crop.weight for crop in crops) == pytest.approx(100)


def test_surf_labels_only_confident_pairs_and_at_most_four_per_label():
    clips = walks(np.random.default_rng(0), 3)
    scores = np.array([[0, 4.5, 4.7]])  # sigmoid gives 0.989 and 0.991
    labelled = augment.pseudo_labelled(clips, scores, 25, np.random.default_rng(0))
    assert 0 < len(labelled) <= 100
    assert {(r.clips[r.ranks.index(1)], r.clips[r.ranks.index(2)]) for r in labelled} == {
        (clips[2], clips[0])
    }


def test_demonstrations_are_paired_as_better_than_early_episodes():
    shown, *early = walks(np.random.default_rng(0), 3)
    pairs = augment.demonstrations_preferred([shown], early, np.random.default_rng(0))
    assert [(r.clips, r.ranks) for r in pairs] == [((shown, each), (1, 2)) for each in early]


def test_a_small_faint_thing_on_a_bright_background_is_not_drowned_by_a_constant():
    def dots(rng, count):
        pictures = np.full((count, 3, 1, 36, 36), 250, np.uint8)
        for clip in pictures:
            for picture, x in zip(clip, rng.integers(4, 28, 3), strict=True):
                picture[0, 14:18, x : x + 4] = 190
        return [Episode(each, np.zeros(2, int), np.zeros(2), False, True) for each in pictures]

    def rightness(clip):
        return clip.observations[1:, 0, 15].argmin(axis=1).sum()

    model, clips, fit = fitted(dots, rightness, IMAGES, reward_updates=20)
    assert fit > 0.7
    assert model.member_rewards(clips).mean(0).std() > REWARD_SIZE / 4
