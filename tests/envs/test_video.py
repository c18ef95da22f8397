from dataclasses import replace

import numpy as np
import pytest

from rlhf_ray import Config, UserError
from rlhf_ray.envs.build import Env
from rlhf_ray.envs.play import play_episode
from rlhf_ray.envs.video import (
    FIRST_REPLAYS,
    Camera,
    are_alike,
    film_again,
    play_and_film,
    replay_digest,
)
from tests.support import frames_of, small


def walk(**arguments):
    return Env(Config(env="tests.toy_envs:Walk", env_kwargs=arguments), render=True)


def test_a_video_shows_the_episode_that_was_played():
    env = Env(small(env="tests.toy_envs:Chain"), render=True)  # its frames have odd sides
    played, video = play_and_film(env, lambda _: 0, seed=3, epsilon=0.6)
    shown = [int(frame[7, 7::15, 0].argmax()) for frame in frames_of(video)]
    assert shown == played.observations.argmax(axis=1).tolist()


@pytest.mark.parametrize(
    "draws",
    [
        *("grey and odd", "floats to 255", "floats to 1", "integers"),
        *("channels first", "with alpha", "growing"),
    ],
)
def test_other_kinds_of_picture_give_a_true_clip(draws, capfd, caplog):
    played, video = play_and_film(walk(draws=draws), lambda _: 1, seed=0, epsilon=0.5)
    rows = np.array(frames_of(video))[:, 30, 10::20, 0].astype(int)
    assert rows.argmin(axis=1).tolist() == played.observations[:, 0].tolist()
    assert np.abs(rows.min(axis=1) - 40).max() < 15
    assert capfd.readouterr().err == caplog.text == ""


def test_a_past_episode_is_filmed_only_if_it_replays_exactly():
    env = Env(small(), render=True)
    played = play_episode(env, lambda _: 2, seed=3)
    assert len(frames_of(film_again(env, played, 5, 10))) == 6
    wayward = Env(small(env_kwargs={"fault": "ignores its seed"}), render=True)
    assert film_again(wayward, played, 5, 10) is None
    assert film_again(env, replace(played, rewards=played.rewards + 1), 5, 10) is None
    assert film_again(env, replace(played, terminated=True), 5, 20) is None


@pytest.mark.parametrize(("chance", "repeats"), [("seeded", True), ("own", False), ("rare", False)])
def test_randomness_that_is_only_drawn_is_found(chance, repeats):
    env = walk(chance=chance)
    played = play_episode(env, lambda _: 1, seed=0)
    assert are_alike([replay_digest(env, played) for _ in range(FIRST_REPLAYS)]) == repeats


def test_the_lander_repeats_itself_after_any_other_episode():
    env = Env(Config(), render=True)
    first, second = (play_episode(env, lambda _: 2, seed, epsilon=0.7) for seed in (0, 1))
    digests = [replay_digest(env, each) for each in (first, second, first)]
    assert digests[0] == digests[2] != digests[1]


def test_a_video_that_was_cut_short_is_an_error():
    env = walk()
    with Camera(env) as camera, pytest.raises(UserError, match="make room"):
        play_episode(env, lambda _: 1, 0, watch=camera.watch)
        camera._writer.close()
        camera._path.write_bytes(camera._path.read_bytes()[:32])
        camera.finish()
