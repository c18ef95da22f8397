"""Scripted LunarLander demonstrators."""

from collections import deque
from collections.abc import Callable

import numpy as np

from rlhf_ray.config.task import DemoSettings
from rlhf_ray.envs.actions import Action
from rlhf_ray.envs.build import Env
from rlhf_ray.envs.play import Act, Playthrough, play_episode
from rlhf_ray.episode import Episode
from rlhf_ray.errors import UserError


def _heuristic(env: Env, observation: np.ndarray) -> Action:
    from gymnasium.envs.box2d.lunar_lander import heuristic

    own = heuristic(env.gym_env, observation.tolist())
    return own.astype(env.spaces.actions.dtype) if env.spaces.actions.is_continuous else own


def expert(env: Env, rng: np.random.Generator) -> Act:
    """Gymnasium's own heuristic."""
    return lambda play: _heuristic(env, play.observations[-1])


def novice(env: Env, rng: np.random.Generator) -> Act:
    """The heuristic with a beginner's faults: late, misjudging height, slow and erratic."""
    delay, height_error, hold, slip_chance = 6, 0.1, 4, 0.05
    seen: deque[np.ndarray] = deque(maxlen=delay + 1)
    held: list[Action] = []

    def act(play: Playthrough) -> Action:
        seen.append(play.observations[-1])
        if not held:
            view = seen[0].copy()
            view[1] -= height_error
            slips = rng.random() < slip_chance
            held.extend([env.spaces.actions.random(rng) if slips else _heuristic(env, view)] * hold)
        return held.pop()

    return act


DEMONSTRATORS = {"expert": expert, "novice": novice}


def demonstrate(name: str, settings: DemoSettings, env: Env) -> list[Episode]:
    if type(env.gym_env.unwrapped).__name__ != "LunarLander":
        raise UserError(
            f"The {name} demonstrator only flies LunarLander: for {env.name}, "
            "give --demos a path, such as one saved by `rlhf-ray record`."
        )
    if env.gym_env.render_mode:  # which makes its steps four times slower
        env = Env(env.settings)
    return play_for(settings, env, lambda rng: DEMONSTRATORS[name](env, rng))


def play_for(
    settings: DemoSettings, env: Env, begin: Callable[[np.random.Generator], Act]
) -> list[Episode]:
    """`demo_steps` steps. The last episode is cut off there."""
    rng = settings.rng("demonstrations")
    episodes, steps_left = [], settings.demo_steps
    while steps_left > 0:
        episode = play_episode(env, begin(rng), int(rng.integers(2**31)))
        episodes.append(episode.clip(0, steps_left))
        steps_left -= len(episode)
    return episodes
