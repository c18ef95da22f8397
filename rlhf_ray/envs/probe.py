"""Try an env out, so that its mistakes get a message before training starts."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import count
from typing import Any

import gymnasium as gym
import numpy as np

from rlhf_ray.config.task import EnvSettings
from rlhf_ray.envs.build import Env, layers
from rlhf_ray.envs.play import Playthrough, play_episode
from rlhf_ray.episode import Episode
from rlhf_ray.errors import UserError, one_line

_TRIES = 5  # training outlives an env that raises now and then, so this must too
_BLANK_STEPS = 300
_WRAPPER_STEPS = 8
_NORMALISERS = (gym.wrappers.NormalizeObservation, gym.wrappers.NormalizeReward)


@contextmanager
def checked_env(settings: EnvSettings, *, draws: bool = False) -> Iterator[Env]:
    """One that plays and, if people are to watch it, draws."""
    with closing(Env(settings, render=draws)) as env:
        check_plays(env)
        if draws:
            check_draws(env)
        yield env


def check_plays(env: Env) -> None:
    """It must reset and step as Gymnasium's envs do."""
    for seed in range(1, _TRIES + 1):
        try:
            random_episode(env, seed, limit=1)
            return
        except UserError:
            raise
        except Exception as error:
            failure = error
    env.check_unwrapped()
    raise UserError(
        f"{env.name} raised {type(failure).__name__} when tried ({one_line(failure)}): "
        "check the env and env_kwargs."
    ) from failure


def random_episode(env: Env, seed: int, limit: int) -> Episode:
    return play_episode(env, lambda play: play.last_action, seed, epsilon=1, limit=limit)


def random_episodes(env: Env, limit: int) -> list[Episode]:
    """A few, to tell how long they are."""
    episodes: list[Episode] = []
    for seed in range(_TRIES):
        if sum(map(len, episodes)) < limit:
            with suppress(Exception):
                episodes.append(random_episode(env, seed, limit))
    return episodes


def check_draws(env: Env) -> None:
    """Its pictures must show something."""
    colour, steps, rng = None, 0, np.random.default_rng(0)
    for seed in count():
        play = Playthrough(env, seed)
        while True:
            frame = _drawn(env)
            colour = frame[0, 0].copy() if colour is None else colour
            if (frame != colour).any():
                return
            if (steps := steps + 1) > _BLANK_STEPS:
                raise UserError(
                    f"The clips would show nothing: {env.name}'s render() gave one flat colour "
                    f"for {_BLANK_STEPS} steps. Make it draw the scene."
                )
            if play.over:
                break
            play.step(env.spaces.actions.random(rng, env.mask))


def _drawn(env: Env) -> np.ndarray:
    try:
        return env.render()
    except UserError:
        raise
    except Exception as error:
        raise UserError(
            f"{env.name}'s render() raised {type(error).__name__} ({one_line(error)}): "
            "fix it, or use a simulated --teacher."
        ) from error


def check_wrappers_keep_nothing(env: Env) -> None:
    """Each env would learn statistics of its own, and none would go with the policy."""
    wrappers = layers(env.gym_env)[:-1]
    learning = [w for w in wrappers if isinstance(w, _NORMALISERS) and w.update_running_mean]
    name = type(learning[0]).__name__ if learning else None
    if not name and wrappers:
        with suppress(Exception):  # an env that raises now and then can't be judged
            name = _wrapper_with_a_memory(env)
    if name:
        raise UserError(
            f"The wrapper {name} changes as it sees more steps, so a saved policy would get other "
            "numbers than it learned from. Remove it: observations and rewards are scaled anyway."
        )


def _wrapper_with_a_memory(env: Env) -> str | None:
    """One that turns the same input into other output the second time, and not by chance."""
    first, second = _outputs(env), _outputs(env)
    differing = [i for i in range(len(first)) if first[i] != second[i]]
    if not differing or differing[-1] == len(first) - 1:  # the env itself differs
        return None
    culprit = differing[-1]
    with closing(Env(env.settings)) as one, closing(Env(env.settings)) as other:
        is_noise = _outputs(one)[culprit] != _outputs(other)[culprit]
    return None if is_noise else type(layers(env.gym_env)[culprit]).__name__


def _outputs(env: Env) -> list[list[bytes]]:
    """What each layer, outermost first, passes on during the same few steps."""
    with _noting_steps(layers(env.gym_env)) as outputs:
        random_episode(env, 0, _WRAPPER_STEPS)
    return outputs


@contextmanager
def _noting_steps(envs: list[Any]) -> Iterator[list[list[bytes]]]:
    def noting(step: Callable[[Any], Any], notes: list[bytes]) -> Callable[[Any], Any]:
        def noted(action: Any) -> Any:
            result = step(action)
            notes.append(_as_bytes(result[:2]))
            return result

        return noted

    outputs: list[list[bytes]] = [[] for _ in envs]
    for env, notes in zip(envs, outputs, strict=True):
        env.step = noting(env.step, notes)
    try:
        yield outputs
    finally:
        for env in envs:
            del env.step


def _as_bytes(value: Any) -> bytes:
    if isinstance(value, dict | tuple):
        return b"".join(map(_as_bytes, value.values() if isinstance(value, dict) else value))
    return np.asarray(value).tobytes()
