"""The backflip's test, and a task seen through pixels alone."""

import math
from contextlib import closing

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import FrameStackObservation, TransformObservation
from PIL import Image

from benchmarks.wishes.suite import WISHES
from benchmarks.wishes.wish import Judged
from rlhf_ray import Config, load_policy
from rlhf_ray.envs.build import Env
from rlhf_ray.envs.lockstep import evaluation_seeds
from rlhf_ray.envs.play import Playthrough, play_episode
from rlhf_ray.report.measures import RunResult

PIXEL_WISH = WISHES["follow"]
_SIDE = 44
_FLIP_EPISODES = 20


def seen_in_pixels(noisy: bool = True, render_mode: str | None = None) -> gym.Env:
    """The wish's puck and its quarry, as the last two pictures."""
    env = Judged(PIXEL_WISH, noisy, "rgb_array")

    def picture(_: np.ndarray) -> np.ndarray:
        return np.asarray(
            Image.fromarray(env.render()).resize((_SIDE, _SIDE), Image.Resampling.BOX)
        )

    space = gym.spaces.Box(0, 255, (_SIDE, _SIDE, 3), np.uint8)
    return FrameStackObservation(TransformObservation(env, picture, space), 2)


def backflip_share(record: RunResult) -> float:
    """Of fresh episodes, those that turn in the air and end upright."""
    config: Config = record.config
    policy, seeds = load_policy(record.path), evaluation_seeds(config, "eval", 0, _FLIP_EPISODES)
    flips = []
    with closing(Env(config)) as env:
        for seed in seeds:
            is_flying: list[bool] = []

            def watch(play: Playthrough, noted: list[bool] = is_flying) -> None:
                noted.append(0 not in play.env.gym_env.unwrapped.data.contact.geom)  # the floor

            seen = play_episode(env, policy.choose, seed, watch=watch).observations
            flips.append(_is_backflip(seen[:, 0], seen[:, 1], np.array(is_flying)))
    return float(np.mean(flips))


def _is_backflip(height: np.ndarray, tilt: np.ndarray, is_flying: np.ndarray) -> bool:
    """Off the floor whenever it is within 45 degrees of upside down, and standing a turn later."""
    is_inverted = np.abs(tilt + math.pi) < math.pi / 4
    stands = abs(tilt[-1] + math.tau) < 0.5 and height[-1] > 1
    return bool(is_inverted.any() and is_flying[is_inverted].all() and stands)
