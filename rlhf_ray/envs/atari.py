"""Atari with the standard preprocessing (Machado et al. 2018)."""

from typing import Any

import gymnasium as gym

from rlhf_ray.errors import UserError

EPISODE_LIMIT = 27_000  # the emulator's own 30 minutes, at four frames a step


def make_atari(env_id: str, **arguments: Any) -> gym.Env:
    """Sticky actions, four frames a step, 84x84 grey, and a stack of the last four."""
    try:
        import ale_py
        import cv2
    except ImportError:
        raise UserError(f"{env_id} needs the atari extra: pip install 'rlhf-ray[atari]'.") from None
    cv2.setNumThreads(1)  # runners are the parallelism
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    # The wrapper reads the screen itself, so the env's own observation may as well be the cheapest.
    arguments = {"frameskip": 1, "obs_type": "ram", **arguments}
    env = gym.make(env_id, **arguments)
    env.observation_space = gym.spaces.Box(0, 255, (*env.unwrapped.ale.getScreenDims(), 3), "uint8")  # type: ignore[attr-defined, arg-type]
    env = gym.wrappers.TimeLimit(gym.wrappers.AtariPreprocessing(env, noop_max=0), EPISODE_LIMIT)
    env.metadata = env.metadata | {"render_fps": 15}
    return gym.wrappers.FrameStackObservation(env, 4)
