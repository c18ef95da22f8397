"""Score and film a trained policy, in this process alone."""

import os
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np

from rlhf_ray.config.config import Config
from rlhf_ray.config.task import EnvSettings
from rlhf_ray.dqn.policy import Policy, load_policy
from rlhf_ray.envs.build import Env
from rlhf_ray.envs.lockstep import EnvPool, GreedyEpisodes, evaluation_seeds, scored, standard_error
from rlhf_ray.envs.probe import checked_env
from rlhf_ray.envs.video import as_gif, play_and_film
from rlhf_ray.errors import UserError
from rlhf_ray.feedback.simulated import find_scorer
from rlhf_ray.feedback.verdict import in_words
from rlhf_ray.rllib.env_source import with_env_source
from rlhf_ray.storage.mirror import readable
from rlhf_ray.storage.run_folder import Run, write_output

MAX_EPISODES = 1_000_000


def evaluate(
    run: str | os.PathLike[str],
    *,
    episodes: int = 100,
    seed: int = 0,
    video: str | os.PathLike[str] | None = None,
    **env_settings: Any,
) -> dict[str, Any]:
    """Greedy returns on seeds that the run never used. `video` gets the first, as MP4 or GIF.

    `env_settings`, such as `env` and `wrappers`, replace the run's.
    """
    from scipy.special import stdtrit

    if not 1 <= episodes <= MAX_EPISODES:
        raise UserError(f"--episodes must be from 1 to {MAX_EPISODES:,}, not {episodes}.")
    EnvSettings(**env_settings)  # refuses any other
    with readable(run) as folder:
        config = with_env_source(Run.open(folder).config.replace(seed=seed, **env_settings))
        policy, is_summed_up = load_policy(folder), Run(folder).summary_path.exists()
        summary = Run(folder).summary if is_summed_up else {}
    with checked_env(config) as env:
        policy.check_fits(env)
    if video:
        film_policy(policy, config, Path(video))
    scorer = None
    with suppress(UserError):  # a teacher that can't be found again isn't needed to play
        scorer = find_scorer(config.teacher, policy.spaces)
    with closing(EnvPool(lambda: Env(config, spaces=policy.spaces))) as envs:
        seeds = evaluation_seeds(config, "eval", 0, episodes)
        outcomes, teacher_score = scored(
            lambda some, keep: GreedyEpisodes(envs, policy.choose_all, some, keep).advance() or [],
            seeds,
            scorer,
        )
    returns = [outcome.total_reward for outcome in outcomes]
    mean = float(np.mean(returns))
    reach = float(stdtrit(episodes - 1, 0.975)) * standard_error(returns) if episodes > 1 else None
    return {
        "taught": summary.get("taught"),
        "teacher_score": teacher_score,
        "verdict": in_words(summary | {"teacher_score": teacher_score}, os.fspath(run)),
        "episodes": episodes,
        "mean_return": mean,
        "interval": None if reach is None else [mean - reach, mean + reach],
        "returns": returns,
        "lengths": [outcome.length for outcome in outcomes],
    }


def film_policy(policy: Policy, config: Config, path: Path) -> None:
    if path.suffix.lower() not in (".mp4", ".gif"):
        raise UserError(f"Give the video {path} a name that ends in .mp4 or .gif.")
    with closing(Env(config, render=True)) as env:
        _, video = play_and_film(env, policy.choose, evaluation_seeds(config, "eval", 0, 1)[0])
    write_output(path, as_gif(video) if path.suffix.lower() == ".gif" else video)
