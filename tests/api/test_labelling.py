import imageio.v2 as imageio
import numpy as np
import pytest

from rlhf_ray.api.labelling import _play_clip
from rlhf_ray.config.config import Config
from rlhf_ray.envs.build import Env


@pytest.mark.parametrize(("clip_steps", "steps"), [(None, 20), (5, 5), (50, 20)])
def test_an_extra_clip_and_its_video_have_the_runs_clip_length(clip_steps, steps):
    env = Env(Config(env="MountainCar-v0", max_episode_steps=20), render=True)

    clip, video = _play_clip(env, lambda _: 2, 0, 0.1, clip_steps, np.random.default_rng(0))

    assert (len(clip), clip.epsilon) == (steps, 0.1)
    assert len(imageio.mimread(video, format="mp4")) == steps + 1
