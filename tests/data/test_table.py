import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from rlhf_ray.data.steps import Segment
from rlhf_ray.data.table import StepTable, segments_in
from rlhf_ray.envs.spaces import Spaces
from rlhf_ray.episode import Episode
from tests.support import PLAIN, episode

CPU = torch.device("cpu")
STACKED = Spaces(spaces.Box(0, 255, (3, 36, 36), np.uint8), spaces.Discrete(2), history=3)


def table_of(*episodes):
    table = StepTable(PLAIN, 100, CPU)
    table.add([Segment.of(each, 1) for each in episodes])
    return table


def test_n_step_sums_stop_at_a_termination_and_do_not_bootstrap():
    table = table_of(episode([0, 1, 2, 3, 4], [1, 2, 4, 8], terminated=True), episode([9, 9], [99]))
    batch = table.batch(table.rows_since(0)[:4], n_step=3, gamma=0.5, env_weight=1)
    assert batch.returns.tolist() == [1 + 1 + 1, 2 + 2 + 2, 4 + 4, 8]
    assert batch.discounts.tolist() == [0.125, 0, 0, 0]
    assert batch.next_observations.flatten().tolist() == [3, 4, 4, 4]


def test_a_time_out_bootstraps_from_its_last_observation():
    table = table_of(episode([0, 1, 2], [1, 2], truncated=True), episode([9, 9], [99]))
    batch = table.batch(table.rows_since(0)[:2], n_step=3, gamma=0.5, env_weight=1)
    assert batch.returns.tolist() == [2, 2]
    assert batch.discounts.tolist() == [0.25, 0.5]
    assert batch.next_observations.flatten().tolist() == [2, 2]


@pytest.mark.parametrize(("weight", "expected"), [(0, 5), (0.5, 6), (1, 7)])
def test_feedback_is_mixed_with_the_weighted_env_reward(weight, expected):
    table = table_of(episode([0, 1, 2], [1, 2]))
    table.feedback_rewards[table.rows_since(0)[1]] = 10
    assert table.batch(table.rows_since(0)[:1], 2, 0.5, weight).returns.item() == expected


def test_a_lost_segment_is_not_bridged():
    whole, table = episode(range(7), [1] * 6, seed=5), StepTable(PLAIN, 100, CPU)
    for start in (0, 4):
        piece = whole.clip(start, start + 2)
        table.add([Segment(piece.observations, piece.actions, piece.rewards, False, 0, 5, start)])
    batch = table.batch(table.rows_since(0), 5, 1.0, 1)
    assert batch.observations.flatten().tolist() == [0, 1, 4, 5]
    assert batch.next_observations.flatten().tolist() == [2, 2, 6, 6]


def stacked_episode(rng, length, first_reward):
    frames = rng.integers(256, size=(length + 3, 1, 1), dtype=np.uint8) * np.ones(
        (36, 36), np.uint8
    )
    observations = np.stack([frames[t : t + 3] for t in range(length + 1)])
    rewards = np.float32(first_reward + np.arange(length))  # each step's reward names it
    return Episode(observations, np.zeros(length, np.int64), rewards, rng.random() < 0.5, False)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(seed=st.integers(0, 2**32 - 1), n_step=st.integers(1, 4))
def test_interleaved_streams_that_wrap_the_ring_give_true_transitions(seed, n_step):
    rng, table = np.random.default_rng(seed), StepTable(STACKED, 120, CPU)
    playing, origin, taken = {}, {}, {}
    for _ in range(40):
        segments = []
        for stream in range(3):
            if stream not in playing:
                new = stacked_episode(rng, int(rng.integers(1, 12)), len(origin))
                origin |= {int(reward): (new, t) for t, reward in enumerate(new.rewards)}
                playing[stream], taken[new] = new, 0
            whole = playing[stream]
            start = taken[whole]
            taken[whole] = min(len(whole), start + int(rng.integers(1, 4)))
            segments.append(Segment.of(whole.clip(start, taken[whole]), 3, stream, start))
            if taken[whole] == len(whole):
                del playing[stream]
        table.add(segments)

    assert table.first_step > 0
    assert len(table) > 30
    reloaded = StepTable(STACKED, 400, CPU)
    reloaded.add(list(segments_in(table.export(table.rows_since(0)), table.spaces)))
    assert len(reloaded) == len(table)
    for each in (table, reloaded):
        rows = each.rows_since(0)
        batch = each.batch(rows, n_step, 0.5, 1)
        for i, name in enumerate(each.env_rewards[rows].tolist()):
            whole, t = origin[int(name)]
            end = min(t + n_step, taken[whole])
            assert (batch.observations[i].numpy() == whole.observations[t]).all()
            assert (batch.next_observations[i].numpy() == whole.observations[end]).all()
            assert batch.returns[i] == sum(r * 0.5**k for k, r in enumerate(whole.rewards[t:end]))
            ends = whole.terminated and end == len(whole)
            assert batch.discounts[i] == (0 if ends else 0.5 ** (end - t))


def test_each_frame_is_stored_once_as_bytes():
    whole, table = stacked_episode(np.random.default_rng(0), 50, 0), StepTable(STACKED, 200, CPU)
    for start in range(0, 50, 5):
        table.add([Segment.of(whole.clip(start, start + 5), 3, 0, start)])
    assert table.rows_written == 50 + 3
    assert table.frames[0].nbytes == 36 * 36
