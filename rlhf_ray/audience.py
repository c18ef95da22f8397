"""Keeps what people look at in step with training: the page's state, the video and the pictures."""

import math
import sys
import time
from typing import TYPE_CHECKING, Any

from rlhf_ray.errors import UserError, one_line
from rlhf_ray.labeling.desk import Desk
from rlhf_ray.run_folder import Run

if TYPE_CHECKING:
    from rlhf_ray.training.algorithm import RLHFDQN

_REDRAW_SECONDS = 10


class Audience:
    def __init__(self, run: Run, algorithm: "RLHFDQN", desk: Desk | None) -> None:
        self._run, self._algorithm, self._desk = run, algorithm, desk
        self._published: object = None
        self._rankings_drawn, self._drawn_at = 0, -math.inf

    def update(self, is_last: bool = False) -> None:
        if not self._desk:
            return
        loop = self._algorithm.loop
        state: Any = loop.phase if loop.phase in ("waiting", "finished") else "training"
        state = "stopped" if is_last and state != "finished" else state
        if self._published != (status := (state, loop.interventions.planned_queries)):
            self._desk.publish(*status)
            self._published = status
        is_stale = self._rankings_drawn < loop.progress.rankings_fitted
        if state == "waiting" and is_stale and time.monotonic() > self._drawn_at + _REDRAW_SECONDS:
            self._draw_reward()

    def show_result(self) -> None:
        from rlhf_ray.evaluation import film_policy
        from rlhf_ray.report.page import write_report

        try:
            film_policy(self._algorithm.policy(), self._algorithm.settings, self._run.video_path)
        except Exception as error:  # the policy is safe, and many envs draw nothing
            print(f"No video: {one_line(error)}", file=sys.stderr)
        self._draw_reward()
        try:
            write_report([self._run.path], self._run.path / "report.html")
        except UserError as error:
            print(f"No report: {error}", file=sys.stderr)

    def _draw_reward(self) -> None:
        from rlhf_ray.report.learned_reward import draw_learned_reward

        loop = self._algorithm.loop
        if loop.rewards and loop.rewards.is_fitted:
            self._rankings_drawn, self._drawn_at = loop.progress.rankings_fitted, time.monotonic()
            try:
                draw_learned_reward(
                    self._run, loop.config, self._algorithm.policy(), loop.rewards.model
                )
            except Exception as error:  # an env that raises now and then mustn't end the run
                print(f"No picture of the learned reward: {one_line(error)}", file=sys.stderr)
