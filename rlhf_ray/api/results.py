"""What people see of a run: the page's state while it trains, and its video and pictures."""

import math
import time
from typing import Any

from rlhf_ray.api.evaluation import film_policy
from rlhf_ray.errors import one_line, say
from rlhf_ray.report.learned_reward import draw_learned_reward
from rlhf_ray.report.page import write_own_report
from rlhf_ray.storage.run_folder import Run
from rlhf_ray.training.loop import Loop
from rlhf_ray.web.teacher import PageTeacher

_REDRAW_SECONDS = 10


class PageUpdates:
    def __init__(self, run: Run, people: PageTeacher) -> None:
        self._run, self._people = run, people
        self._published: object = None
        self._rankings_drawn, self._drawn_at = 0, -math.inf

    def send(self, loop: Loop, is_last: bool) -> None:
        state: Any = loop.phase if loop.phase in ("waiting", "finished") else "training"
        state = "stopped" if is_last and state != "finished" else state
        if self._published != (status := (state, loop.interventions.planned_queries)):
            self._people.publish(*status)
            self._published = status
        is_stale = self._rankings_drawn < (fitted := loop.method.figures.rankings_fitted)
        if state == "waiting" and is_stale and time.monotonic() > self._drawn_at + _REDRAW_SECONDS:
            self._rankings_drawn, self._drawn_at = fitted, time.monotonic()
            _draw_reward(self._run, loop)


def write_results(run: Run, loop: Loop) -> None:
    try:
        film_policy(loop.policy(), loop.config, run.video_path)
    except Exception as error:  # the policy is safe, and many envs draw nothing
        say(f"No video: {one_line(error)}")
    _draw_reward(run, loop)
    write_own_report(run)


def _draw_reward(run: Run, loop: Loop) -> None:
    if loop.method.model and loop.method.figures.rankings_fitted:
        try:
            draw_learned_reward(run, loop.config, loop.policy(), loop.method.model)
        except Exception as error:  # an env that raises now and then mustn't end the run
            say(f"No picture of the learned reward: {one_line(error)}")
