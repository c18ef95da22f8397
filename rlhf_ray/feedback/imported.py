"""Answers from an earlier run."""

from contextlib import closing

from rlhf_ray.config.feedback import FeedbackSettings
from rlhf_ray.envs.build import Env
from rlhf_ray.errors import UserError
from rlhf_ray.feedback.query import IMPORTED_PREFIX
from rlhf_ray.feedback.store import Store
from rlhf_ray.storage.run_folder import Run


def check_labels(settings: FeedbackSettings, env: Env) -> None:
    """The answers to start from must be about this env."""
    if settings.labels_from is None:
        return
    source = Run.open(settings.labels_from)
    if settings.feedback == "none":
        raise UserError("--labels-from needs --feedback bonus or reward-model.")
    answered, queries = set(), []
    if source.feedback_path.exists():
        with closing(Store(source.feedback_path, read_only=True)) as store:
            answered, queries = {answer.query for answer in store.answers()}, store.queries()
    if not answered:
        raise UserError(f"{source.path} holds no answers: check --labels-from.")
    for clip in (clip for query in queries for clip in query.clips):
        if clip.observations.shape[
            1:
        ] != env.spaces.observed_shape or not env.spaces.actions.could_have_recorded(clip.actions):
            raise UserError(
                f"The answers in {source.path} are about {source.config.env}, whose observations "
                f"or actions differ from {env.name}'s: check --labels-from and --env."
            )


def import_labels(settings: FeedbackSettings, store: Store) -> None:
    if settings.labels_from:
        store.copy_from(Run.open(settings.labels_from).feedback_path, IMPORTED_PREFIX)
