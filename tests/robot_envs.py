"""Small envs with continuous, many-part and masked actions, and with a camera."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Puck(gym.Env):
    """Steer towards the origin for 20 steps. The second dimension's bounds are lopsided."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}

    def __init__(self, high=2.0, render_mode=None):
        self.observation_space = spaces.Box(-np.inf, np.inf, (2,))
        self.action_space = spaces.Box(np.float32([-1, -0.5]), np.float32([1, high]))
        self.render_mode, self.max_episode_steps = render_mode, 20

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return self.place, {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.place = self.place + 0.3 * action
        return self.place, -float(np.abs(self.place).sum()), False, False, {}

    def render(self):
        frame = np.zeros((32, 32, 3), np.uint8)
        frame[tuple(np.clip(16 + 8 * self.place, 0, 31).astype(int))] = 255
        return frame


def prefers_the_origin(clip):
    moves = np.diff(clip.observations, axis=0)
    assert np.allclose(moves, 0.3 * clip.actions, atol=1e-5)  # so they are the env's own values
    return -float(np.abs(clip.observations[1:]).sum())


class Copying(gym.Env):
    """Pays for each part of the action that repeats the bit that it is shown."""

    max_episode_steps = 5

    def __init__(self, kind):
        self.action_space = {
            "bits": spaces.MultiBinary((2, 3)),
            "dials": spaces.MultiDiscrete([10, 2, 10, 10, 3, 10], start=[0, 0, -4, 0, -1, 0]),
        }[kind]
        self.observation_space = spaces.MultiBinary(6)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = self.np_random.integers(2, size=6)
        return self.shown, {}

    def step(self, action):
        assert self.action_space.contains(action)
        right = float((action.ravel() == self.shown).mean())
        self.shown = self.np_random.integers(2, size=6)
        return self.shown, right, False, False, {}


class Shelves(gym.Env):
    """Each choice pays its own number, and chance allows only some. Any other ends the program."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}
    max_episode_steps = 6

    def __init__(self, where="info", sizes=4, fault=None, render_mode=None):
        self.where, self.sizes, self.fault = where, np.ravel(sizes), fault
        self.action_space = (spaces.MultiDiscrete if np.ndim(sizes) else spaces.Discrete)(sizes)
        self.observation_space, self.render_mode = spaces.Box(0, 1, (1,)), render_mode
        if where == "observation":
            flags = spaces.MultiBinary(int(self.sizes.sum()))
            self.observation_space = spaces.Dict(action_mask=flags, seen=self.observation_space)

    def _look(self):
        self.allowed = [self.np_random.random(size) < 0.4 for size in self.sizes]
        for flags in self.allowed:
            flags[self.np_random.integers(len(flags))] = True
        mask = np.concatenate(self.allowed).astype(np.int8)
        mask = {"empty": 0 * mask, "short": mask[1:]}.get(self.fault, mask)
        seen = np.float32([self.np_random.random()])
        if self.where == "observation":
            return {"action_mask": mask, "seen": seen}, {}
        return seen, {"action_mask": mask}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        seen, info = self._look()
        return seen, {} if self.fault == "late" else info

    def step(self, action):
        parts = np.ravel(action)
        is_legal = all(flags[part] for flags, part in zip(self.allowed, parts, strict=True))
        if not (is_legal or self.fault):
            raise SystemExit("an illegal action")  # training would outlive any other error
        seen, info = self._look()
        return seen, float(parts.sum()), False, False, info

    def render(self):
        return np.uint8(255 * np.concatenate(self.allowed))[None, :, None].repeat(3, axis=2)


class Signpost(gym.Env):
    """One step. It pays for the side that the camera shows, or the other if a joint is high."""

    def __init__(self):
        camera, joints = spaces.Box(0, 255, (36, 40, 3), np.uint8), spaces.Box(-999, 999, (2,))
        self.observation_space = spaces.Dict(angle=joints, camera=camera, gear=spaces.Discrete(2))
        self.action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        side, is_high = self.np_random.integers(2, size=2)
        picture = np.zeros((36, 40, 3), np.uint8)
        picture[8:28, 2 + 18 * side : 18 + 18 * side, 1] = 255
        self.right = side ^ is_high
        self.seen = {
            "angle": np.float32([-300.5 + 0.25 * is_high, 0]),
            "camera": picture,
            "gear": 1,
        }
        return self.seen, {}

    def step(self, action):
        return self.seen, float(action == self.right), True, False, {}
