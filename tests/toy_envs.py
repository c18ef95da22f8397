"""Small envs for tests. Name one as `tests.toy_envs:Chain`."""

import os
import random
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Chain(gym.Env):
    """Three states, any of them the start. Action 1 moves right; off the end it pays 1 and stops.

    Action 0 stays put and pays `idle`. Its Q-values can be worked out by hand.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}

    def __init__(self, idle=0.05, render_mode=None):
        self.observation_space, self.action_space = spaces.Discrete(3), spaces.Discrete(2)
        self.idle, self.render_mode = idle, render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = int(self.np_random.integers(3))
        return self.state, {}

    def step(self, action):
        if action == 0:
            return self.state, self.idle, False, False, {}
        ends = self.state == 2
        self.state = min(2, self.state + 1)
        return self.state, float(ends), ends, False, {}

    def render(self):
        frame = np.zeros((15, 45, 3), np.uint8)
        frame[:, 15 * self.state : 15 * self.state + 15] = 255
        return frame


class Line(gym.Env):
    """Move along a line for 20 steps. Being near +1 is good, but what the env pays is a setting."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}

    def __init__(self, pays="closeness", fault=None, sleep=0.0, render_mode=None):
        self.observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float32)
        self.action_space = spaces.Discrete(3, start=-1)
        self.pays, self.fault, self.sleep, self.render_mode = pays, fault, sleep, render_mode
        self.unseeded, self.total_steps = np.random.default_rng(), 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        rng = self.unseeded if self.fault == "ignores its seed" else self.np_random
        self.x, self.t = rng.uniform(-1, 1), 0
        return np.float32([self.x]), {}

    def step(self, action):
        assert action in (-1, 0, 1)
        time.sleep(self.sleep)
        self.x, self.t, self.total_steps = self.x + 0.2 * action, self.t + 1, self.total_steps + 1
        reward = {
            "closeness": closeness(self.x),
            "noise": 100 * self.unseeded.normal(),
            "zero": 0,
            "one": 1,
            "none": None,
        }[self.pays]
        if self.fault == "raises at times" and self.total_steps % 97 == 0:
            raise RuntimeError("lost the simulator")
        if self.fault == "raises later" and self.t == 3:
            raise RuntimeError("lost the simulator")
        if self.fault == "NaN reward" and self.t == 5:
            reward = float("nan")
        if self.fault == "NaN observation" and self.t == 5:
            return np.float32([np.nan]), 0.0, False, False, {}
        if self.fault and self.fault.startswith("/"):  # whoever takes this file away hangs
            try:
                Path(self.fault).unlink()
                time.sleep(600)
            except FileNotFoundError:
                pass
        is_over = self.t >= 20 and self.fault != "never ends"
        return np.float32([self.x]), reward, False, is_over, {"pid": os.getpid()}

    def render(self):
        frame = np.zeros((32, 64, 3), np.uint8)
        frame[:, int(np.clip(32 + 8 * self.x, 0, 60)) :][:, :4] = 255
        return frame


def closeness(x):
    return np.exp(-2 * np.abs(x - 1))


def prefers_the_target(clip):
    return float(closeness(clip.observations[1:, 0]).sum())


def prefers_the_left(clip):
    return float(closeness(-clip.observations[1:, 0]).sum())


class Ledge(Line):
    """Pays 1 for each step, until one to the left."""

    def step(self, action):
        seen, _, _, is_over, info = super().step(action)
        return seen, 1.0, bool(action == -1), is_over, info


def prefers_to_last_and_then_the_target(clip):
    """Of clips that fell, it asks no more than the env does."""
    return len(clip) + (not clip.terminated) * prefers_the_target(clip)


def prefers_nothing(clip):
    return None


class Blind(Line):
    def __init__(self):
        super().__init__()


class Flash(gym.Env):
    """A square flashes left or right, then the screen is dark. Naming its side then pays 1."""

    def __init__(self):
        self.observation_space = spaces.Box(0, 255, (36, 36), np.uint8)
        self.action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side, self.t = int(self.np_random.integers(2)), 0
        frame = np.zeros((36, 36), np.uint8)
        frame[10:26, 2 + 18 * self.side : 16 + 18 * self.side] = 255
        return frame, {}

    def step(self, action):
        self.t += 1
        ends = self.t == 2
        return np.zeros((36, 36), np.uint8), float(ends and action == self.side), ends, False, {}


def stacked_flash():
    return gym.wrappers.FrameStackObservation(Flash(), 2)


class Walk(gym.Env):
    """Ten cells, for `length` steps. A goal at one end is drawn in red, and isn't observed."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}

    def __init__(self, length=12, chance="seeded", pays=False, draws=None, render_mode=None):
        self.observation_space = spaces.Box(0, np.inf, (2,))
        self.action_space = spaces.Discrete(2)
        self.length, self.chance, self.pays = length, chance, pays
        self.draws, self.render_mode, self.unseeded = draws, render_mode, np.random.default_rng()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.t = int(self.np_random.integers(3, 7)), 0
        draw = {
            "seeded": self.np_random.random,
            "own": self.unseeded.random,
            "rare": lambda: 500 * random.random(),
        }[self.chance]
        self.goal = 0 if draw() < 0.5 else 9
        return np.float32([self.x, self.t]), {}

    def step(self, action):
        self.x, self.t = int(np.clip(self.x + 2 * action - 1, 0, 9)), self.t + 1
        reward = -float(abs(self.x - self.goal)) if self.pays else 0.0
        return np.float32([self.x, self.t]), reward, self.t == self.length, False, {}

    def render(self):
        frame = np.full((40, 200, 3), 230, np.uint8)
        frame[20:, 20 * self.x : 20 * self.x + 20] = (40, 80, 200)
        frame[:20, 20 * self.goal : 20 * self.goal + 20] = (220, 0, 0)
        return DRAWINGS[self.draws](frame, self.t) if self.draws else frame


DRAWINGS = {
    "grey and odd": lambda frame, _: frame[:39, :199, 0],
    "floats to 255": lambda frame, _: frame.astype(float),
    "floats to 1": lambda frame, _: frame / 255,
    "integers": lambda frame, _: frame.astype(int),
    "channels first": lambda frame, _: frame.transpose(2, 0, 1),
    "with alpha": lambda frame, _: np.dstack([frame, np.full((40, 200), 255, np.uint8)]),
    "growing": lambda frame, t: frame.repeat(1 + t % 3, axis=0).repeat(1 + t % 3, axis=1),
    "black": lambda frame, _: 0 * frame,
    "negative": lambda frame, _: frame - 300.0,
    "text": lambda *_: "x..",
    "a batch": lambda frame, _: frame[None],
    "raising": lambda *_: 1 / 0,
}


class Misshapen(Walk):
    def __init__(self, habit, render_mode=None):
        super().__init__(pays=True, render_mode=render_mode)
        self.habit = habit

    def reset(self, *, seed=None, options=None):
        seen, info = super().reset(seed=seed)
        return {"bare reset": seen, "bare pair": tuple(seen)}.get(self.habit, (seen, info))

    def step(self, action):
        seen, reward, over, cut, info = super().step(action)
        if self.habit == "four values":
            return seen, reward, over, info
        rewards = {"array reward": np.array([reward]), "two rewards": np.zeros(2), "word": "good"}
        seen = seen[:1] if self.habit == "short observation" else seen
        return seen, rewards.get(self.habit, reward), over, cut, info


class Recall(gym.Env):
    """Shows -1 or 1 at the start, and nothing after. It pays for the action that matches."""

    observation_space, action_space = gym.spaces.Box(-1, 1, (1,)), gym.spaces.Discrete(2)
    max_episode_steps = 8

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(2))
        return np.float32([2 * self.cue - 1]), {}

    def step(self, action):
        return np.float32([0]), float(action == self.cue), False, False, {}


def prefers_recall(clip):
    assert clip.observations.shape[1] == 1
    return float((clip.actions == (clip.observations[0, 0] > 0)).sum())
