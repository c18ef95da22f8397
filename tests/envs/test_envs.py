import numpy as np
import pytest
from gymnasium import spaces

from rlhf_ray import Config, UserError
from rlhf_ray.envs.build import Env
from rlhf_ray.envs.demonstrators import demonstrate
from rlhf_ray.envs.play import play_episode
from rlhf_ray.envs.spaces import Spaces
from tests.support import small

NESTED = spaces.Dict(
    {"b": spaces.Tuple([spaces.Discrete(3, start=1), spaces.MultiBinary(2)])}
    | {"a": spaces.MultiDiscrete([2, 3]), "c": spaces.Box(0, 1, (2, 2))}
)


@pytest.mark.parametrize(
    ("observation", "shape"),
    [
        (NESTED, (14,)),
        (spaces.Box(0, 255, (128,), np.uint8), (128,)),
        (spaces.Box(0, 255, (7, 7, 3), np.uint8), (147,)),
        (spaces.Box(0, 255, (40, 50), np.uint8), (1, 40, 50)),
        (spaces.Box(0, 255, (40, 50, 3), np.uint8), (3, 40, 50)),
        (spaces.Box(0, 255, (4, 40, 50), np.uint8), (4, 40, 50)),
        (spaces.Box(0, 255, (2, 40, 50, 3), np.uint8), (6, 40, 50)),
    ],
)
def test_stored_spaces_encode_as_the_env_s_own(observation, shape):
    observation.seed(0)
    original, value = Spaces(observation, spaces.Discrete(2)), observation.sample()
    assert original.encode(value).shape == shape
    assert (Spaces.from_json(original.to_json()).encode(value) == original.encode(value)).all()


def test_colour_planes_stay_whole():
    image = np.zeros((40, 50, 3), np.uint8)
    image[..., 1] = 9
    encoded = Spaces(spaces.Box(0, 255, image.shape, np.uint8), spaces.Discrete(2)).encode(image)
    assert encoded.mean(axis=(1, 2)).tolist() == [0, 9, 0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"fault": "NaN reward"}, "reward of nan"),
        ({"fault": "NaN observation"}, "observation with NaN"),
        ({"pays": "none"}, "--preset preferences"),
    ],
)
def test_bad_numbers_from_the_env_are_named(arguments, message):
    with pytest.raises(UserError, match=message):
        play_episode(Env(small(env_kwargs=arguments)), lambda _: 1, seed=0)


@pytest.mark.parametrize(("name", "low", "high"), [("expert", 170, 320), ("novice", -120, 70)])
def test_scripted_demonstrators_fly_as_described(name, low, high):
    episodes = demonstrate(name, Config(demo_steps=10_000), Env(Config()))
    assert sum(map(len, episodes)) == 10_000
    assert low < np.mean([each.total_reward for each in episodes[:-1]]) < high
