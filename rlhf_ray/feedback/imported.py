"""Answers from earlier runs and from datasets."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from rlhf_ray.config.feedback import FeedbackSettings
from rlhf_ray.envs.build import Env
from rlhf_ray.envs.spaces import Spaces
from rlhf_ray.errors import UserError
from rlhf_ray.feedback.dataset import ANSWERS, is_dataset, read_dataset
from rlhf_ray.feedback.query import IMPORTED_PREFIX
from rlhf_ray.feedback.store import Store
from rlhf_ray.storage.run_folder import Run


def check_labels(settings: FeedbackSettings, env: Env) -> None:
    """The answers to start from must be about this env."""
    if settings.label_sources and settings.feedback == "none":
        raise UserError("--labels-from needs --feedback bonus or reward-model.")
    spaces = env.spaces
    for path, store in _stores(settings, spaces):
        if not store.answers():
            raise UserError(f"{path} holds no answers: check --labels-from.")
        for clip in (clip for query in store.queries() for clip in query.clips):
            is_alike = clip.observations.shape[1:] == spaces.observed_shape
            if not (is_alike and spaces.actions.could_have_recorded(clip.actions)):
                raise UserError(
                    f"The answers in {path} are about {Run(path).config.env}, whose observations "
                    f"or actions differ from {env.name}'s: check --labels-from and --env."
                )


def import_labels(settings: FeedbackSettings, spaces: Spaces, store: Store) -> None:
    for number, (_, source) in enumerate(_stores(settings, spaces), 1):
        store.copy_from(source, IMPORTED_PREFIX + f"{number}/" * (number > 1))


def _stores(settings: FeedbackSettings, spaces: Spaces) -> Iterator[tuple[Path, Store]]:
    for path in settings.label_sources:
        if is_dataset(path):
            store = read_dataset(path, replace(spaces, memory=False), settings.uses_env_reward)
        elif not (path / "run.json").exists():
            raise UserError(f"{path} is not a run folder, nor a dataset's with an {ANSWERS}.")
        elif (answers := Run.open(path).feedback_path).exists():
            store = Store(answers, read_only=True)
        else:
            store = Store(None)
        with closing(store):
            yield path, store
