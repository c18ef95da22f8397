"""What people see of a run: the page's state while it trains, and its video and pictures."""

import logging
import math
import time

from rlhf_ray.api.evaluation import film_policy
from rlhf_ray.dqn.policy import Policy, load_policy
from rlhf_ray.errors import one_line, say
from rlhf_ray.feedback.verdict import outlook
from rlhf_ray.storage.deliveries import keep_delivered
from rlhf_ray.storage.run_folder import Run
from rlhf_ray.training.loop import Loop
from rlhf_ray.training.reward_model_method import RewardModelMethod
from rlhf_ray.web.status import State
from rlhf_ray.web.teacher import PageTeacher

_REDRAW_SECONDS = 10

logger = logging.getLogger(__name__)


class PageUpdates:
    def __init__(self, run: Run, people: PageTeacher) -> None:
        self._run, self._people = run, people
        self._published: object = None
        self._drawn: object = None
        self._drawn_at = -math.inf

    def send(self, loop: Loop, state: State) -> None:
        asked, figures = loop.interventions, loop.method.figures
        predicts = loop.method.findings((), (), is_final=False).verdict.predicts_answers
        going = outlook(asked.queries_answered, figures.held_out_accuracy, predicts)
        if self._published != (status := (state, asked.planned_queries, going)):
            self._people.publish(*status)
            self._published = status
        is_stale = self._drawn != (fit := (asked.edition, figures.rankings_fitted))
        is_due = state == "waiting" and time.monotonic() > self._drawn_at + _REDRAW_SECONDS
        # In `teach`, the time is needed for the next clips.
        if is_stale and is_due and not loop.config.open_ended:
            self._drawn, self._drawn_at = fit, time.monotonic()
            _draw_reward(self._run, loop, loop.policy())


def write_results(run: Run, loop: Loop) -> None:
    from rlhf_ray.report.page import write_own_report  # here, or Matplotlib would delay the start

    policy = load_policy(run)
    try:
        film_policy(policy, loop.config, run.video_path)
    except Exception as error:  # the policy is safe, and many envs draw nothing
        say(f"No video: {one_line(error)}")
    keep_delivered(run)
    _draw_reward(run, loop, policy)
    _explain_reward(run, loop, policy)
    write_own_report(run)


def _draw_reward(run: Run, loop: Loop, policy: Policy) -> None:
    from rlhf_ray.report.learned_reward import draw_learned_reward

    if loop.method.model and loop.method.figures.rankings_fitted:
        try:
            draw_learned_reward(run, loop.config, policy, loop.method.model)
        except Exception as error:  # an env that raises now and then mustn't end the run
            say(f"No picture of the learned reward: {one_line(error)}")


def _explain_reward(run: Run, loop: Loop, policy: Policy) -> None:
    from rlhf_ray.report import moments, reward_facts

    for stale in (moments.FILE, reward_facts.FILE):
        (run.path / stale).unlink(missing_ok=True)
    if isinstance(method := loop.method, RewardModelMethod) and method.model.scale:
        returns = method.fitting.learned_returns
        reward_facts.note_reward_facts(run, loop.interventions.queries, policy.spaces, returns)
        try:
            moments.draw_moments(run, loop.config, policy, method.model)
        except Exception as error:  # many envs draw nothing
            logger.debug("No picture of the best and worst moments: %s", error)
