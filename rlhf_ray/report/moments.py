"""A picture of the steps that the learned reward likes most and least."""

from collections.abc import Callable, Sequence
from contextlib import closing

import numpy as np
from matplotlib.figure import Figure

from rlhf_ray.config.task import EnvSettings
from rlhf_ray.data.table import steps_of
from rlhf_ray.dqn.policy import Policy
from rlhf_ray.envs.build import Env
from rlhf_ray.envs.lockstep import evaluation_seeds
from rlhf_ray.envs.play import Playthrough, play_episode
from rlhf_ray.report.plots import png
from rlhf_ray.rewards.model import RewardModel
from rlhf_ray.storage.run_folder import Run, write_atomically

FILE = "reward_moments.png"
_EPSILONS = (0.0, 0.3, 1.0)  # an episode each, so that there are poor moments to show
_LONGEST = 1_000

Moment = tuple[float, np.ndarray]


def draw_moments(run: Run, settings: EnvSettings, policy: Policy, model: RewardModel) -> None:
    """The best and the worst step of each episode, if the env draws and repeats itself."""
    seeds = evaluation_seeds(settings, "moments", 0, len(_EPSILONS))
    with closing(Env(settings)) as env, closing(Env(settings, render=True)) as drawing:
        if drawing.gym_env.render_mode != "rgb_array":
            return
        pairs = []
        for seed, epsilon in zip(seeds, _EPSILONS, strict=True):
            episode = play_episode(env, policy.choose, seed, epsilon, limit=_LONGEST)
            steps = steps_of([episode], policy.spaces, model.scale.device)
            paid = model.member_rewards(steps).mean(0).cpu().numpy()
            extremes, frames = (int(paid.argmax()), int(paid.argmin())), dict[int, np.ndarray]()
            again = play_episode(
                drawing,
                _repeating(episode.actions),
                seed,
                None,
                _keeping(extremes, frames),
                len(paid),
            )
            if np.array_equal(again.observations, episode.observations):
                pairs.append([(float(paid[step]), frames[step]) for step in extremes])
    if pairs:
        write_atomically(run.path / FILE, png(_figure(pairs), dpi=200))


def _repeating(actions: np.ndarray) -> Callable[[Playthrough], np.ndarray]:
    return lambda play: actions[len(play.actions)]


def _keeping(steps: Sequence[int], frames: dict[int, np.ndarray]) -> Callable[[Playthrough], None]:
    def watch(play: Playthrough) -> None:
        if (step := len(play.actions) - 1) in steps:
            frames[step] = play.env.render().copy()

    return watch


def _figure(pairs: Sequence[Sequence[Moment]]) -> Figure:
    height, width = pairs[0][0][1].shape[:2]
    figure = Figure(
        figsize=(4, len(pairs) * (0.3 + 2 * min(1.5, height / width))), layout="constrained"
    )
    columns = figure.subplots(len(pairs), 2, squeeze=False).T
    for word, column, moments in zip(
        ("best", "worst"), columns, zip(*pairs, strict=True), strict=True
    ):
        ordered = sorted(moments, key=lambda moment: moment[0], reverse=word == "best")
        for axes, (paid, frame) in zip(column, ordered, strict=True):
            axes.imshow(frame)
            axes.set_title(f"{word}: {paid:+.2g}", fontsize=10)
            axes.set_axis_off()
    return figure
