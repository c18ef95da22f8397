"""A picture of what was learned: predicted reward over time, beside an episode."""

from contextlib import closing, suppress

import numpy as np
from matplotlib.figure import Figure

from rlhf_ray.config.task import EnvSettings
from rlhf_ray.data.table import steps_of
from rlhf_ray.dqn.policy import Policy
from rlhf_ray.envs.build import Env
from rlhf_ray.envs.lockstep import evaluation_seeds
from rlhf_ray.envs.play import Playthrough, play_episode
from rlhf_ray.episode import Episode
from rlhf_ray.report.plots import png
from rlhf_ray.rewards.model import RewardModel
from rlhf_ray.storage.run_folder import Run, write_atomically

_PICTURES, _COLUMNS = 6, 3


def draw_learned_reward(
    run: Run, settings: EnvSettings, policy: Policy, model: RewardModel
) -> None:
    episode, frames = _play(settings, policy)
    clip = steps_of([episode], policy.spaces, model.scale.device)
    members = model.member_rewards(clip).cpu().numpy()
    figure = Figure(figsize=(4, 5.4 if frames else 3.6), layout="constrained")  # to suit a phone
    grid = figure.add_gridspec(2, height_ratios=[0.5 if frames else 0.001, 1])
    pictures, curves = figure.add_subfigure(grid[0]), figure.add_subfigure(grid[1])
    per_step, running = curves.subplots(2, sharex=True)
    steps = np.arange(1, len(episode) + 1)
    for axes, values, label in (
        (per_step, members, "predicted reward"),
        (running, members.cumsum(axis=1), "its sum so far"),
    ):
        mean, spread = values.mean(axis=0), values.std(axis=0)
        axes.fill_between(steps, mean - spread, mean + spread, alpha=0.25, linewidth=0)
        axes.plot(steps, mean, linewidth=1.2)
        axes.axhline(0, color="0.6", linewidth=0.6)
        axes.set_ylabel(label)
    running.set_xlabel("step (the band: the ensemble's spread)")
    for position, (step, frame) in enumerate(frames, 1):
        picture = pictures.add_subplot(_PICTURES // _COLUMNS, _COLUMNS, position)
        picture.imshow(frame)
        picture.set_title(f"step {step}", fontsize=9)
        picture.set_axis_off()
        for axes in (per_step, running):
            axes.axvline(step, color="0.8", linewidth=0.6, zorder=0)
    write_atomically(run.path / "learned_reward.png", png(figure, dpi=200))


def _play(settings: EnvSettings, policy: Policy) -> tuple[Episode, list[tuple[int, np.ndarray]]]:
    """The episode of the run's video, and evenly spaced frames if the env draws any."""
    frames: list[tuple[int, np.ndarray]] = []
    stride = 1

    def watch(play: Playthrough) -> None:
        nonlocal frames, stride
        if len(play.actions) % stride == 0 or play.over:
            with suppress(Exception):
                frames.append((len(play.actions), play.env.render()))
        if len(frames) > 4 * _PICTURES and not play.over:  # its length isn't known in advance
            frames, stride = frames[::2], 2 * stride

    with closing(Env(settings, render=True)) as env:
        [seed] = evaluation_seeds(settings, "eval", 0, 1)
        episode = play_episode(env, policy.choose, seed, watch=watch)
    picks = np.linspace(0, len(frames) - 1, min(_PICTURES, len(frames))).round().astype(int)
    return episode, [frames[i] for i in picks]
