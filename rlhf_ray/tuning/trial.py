"""One Tune trial: a candidate's runs, one seed after another."""

import gc
import json
import math
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from ray import tune

from rlhf_ray.api.preflight import Start
from rlhf_ray.api.session import Session
from rlhf_ray.config.config import Config
from rlhf_ray.envs.build import Env
from rlhf_ray.episode import Episode
from rlhf_ray.errors import UserError
from rlhf_ray.feedback.query import Answer, Query, Teacher
from rlhf_ray.feedback.store import Store
from rlhf_ray.report.measures import RunResult
from rlhf_ray.rllib.head_start import demonstrations_for, with_policy_s_settings
from rlhf_ray.storage.mirror import Mirror, mirrored
from rlhf_ray.storage.run_folder import Run
from rlhf_ray.training.defaults import fitted_to
from rlhf_ray.tuning.results import run_name
from rlhf_ray.tuning.spec import Candidate, Spec, on_device


class SharedTeacher(Teacher):
    """One run's view of the page that all of a search's runs share. It keeps its own copies."""

    watches_videos = True

    def __init__(self, people: Teacher, name: str, store: Store) -> None:
        self._people, self._prefix, self._store = people, f"{name}/", store

    def ask(self, query: Query, videos: Sequence[bytes]) -> None:
        self._people.ask(replace(query, key=self._prefix + query.key), videos)
        self._store.add_query(query)

    def queries(self, known: Collection[str]) -> list[Query]:
        return self._store.queries(known)

    def answers(self) -> list[Answer]:
        keys, kept = set(self._store.keys()), self._store.answers()
        for answer in self._people.answers():
            own = replace(answer, query=answer.query.removeprefix(self._prefix))
            if answer.query.startswith(self._prefix) and own.query in keys and own not in kept:
                self._store.add_answer(own)
        return self._store.answers()

    def open_queries(self) -> list[str]:
        keys = self._people.open_queries()
        return [key.removeprefix(self._prefix) for key in keys if key.startswith(self._prefix)]


@dataclass(frozen=True)
class TrialInputs:
    """What a trial needs, wherever in the cluster it runs."""

    spec: Spec
    folder: Path
    storage: str | None
    people: Teacher | None
    demonstrations: Mapping[tuple[str, str | None], Sequence[Episode]]  # by env and path
    device: str  # for runs that leave it at auto


def make_job(candidate: Candidate, seeds: Sequence[int]) -> str:
    """As text, so that Tune takes none of it for a search space."""
    return json.dumps([candidate.settings, seeds])


def read_job(job: dict[str, Any], spec: Spec) -> tuple[Candidate, list[int]]:
    """From a trial's config: what `make_job` made, or else Optuna's draw."""
    if "job" not in job:
        return spec.candidate(job), spec.search_seeds
    settings, seeds = json.loads(job["job"])
    return Candidate(settings), seeds


def run_trial(job: dict[str, Any], inputs: TrialInputs) -> None:
    """Reports the mean so far after each seed, so that pruning falls between whole runs."""
    os.chdir(os.environ.get("TUNE_ORIG_WORKING_DIR", "."))
    candidate, seeds = read_job(job, inputs.spec)
    scores = []
    for seed in seeds:
        report: dict[str, Any] = {"seed": seed}
        try:
            scores.append(_score(candidate, seed, inputs))
        except UserError as error:
            tune.report(report | {"objective": math.nan, "error": str(error), "done": True})
            return
        tune.report(report | {"objective": float(np.mean(scores)), "score": scores[-1]})


def _score(candidate: Candidate, seed: int, inputs: TrialInputs) -> float:
    name = run_name(candidate, seed)
    config = on_device(inputs.spec.config(candidate, seed), inputs.device)
    uri = inputs.storage and f"{inputs.storage.rstrip('/')}/{name}"
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "run") if uri else inputs.folder / name
        if uri and Mirror(uri).files():
            Mirror(uri).fetch(folder)
        if not Run(folder).is_finished:
            demonstrations = inputs.demonstrations.get((config.env, config.demos))
            people = partial(SharedTeacher, inputs.people, name) if inputs.people else None
            train_in(folder, config, demonstrations, people, uri)
        return inputs.spec.score(RunResult.read(folder))


def train_in(
    folder: Path,
    config: Config,
    demonstrations: Sequence[Episode] | None = None,
    make_people: Callable[[Store], Teacher] | None = None,
    storage: str | None = None,
) -> None:
    """Start the run in that folder, or go on with it, quietly."""
    started = time.monotonic()
    gc.collect()  # a reused worker would keep earlier runs' replays, which sit in cycles
    if folder.exists() and not (folder / "config.yaml").exists():  # killed as it was being made
        shutil.rmtree(folder)
    run = Run.open(folder) if folder.exists() else Run.create(config, folder)
    # Defaults may have changed since it began.
    config = run.config if run.checkpoints() else with_policy_s_settings(config)
    with closing(Env(config)) as env:
        config = fitted_to(config, env.facts).with_fixed_schedule()
        start = Start(config, env.facts, demonstrations or demonstrations_for(config, env))
    with run.lock(), closing(Store(run.feedback_path)) as store, mirrored(run, storage):
        people = make_people(store) if make_people and config.asks_people else None
        with closing(Session(run, start, store, people, started)) as session:
            session.run(quiet=True)
