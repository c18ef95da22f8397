"""Run trials through Ray Tune, and note their results."""

import logging
import os
import sys
import uuid
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import fsspec
from pyarrow.fs import FSSpecHandler, PyFileSystem
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import ConcurrencyLimiter

from rlhf_ray.errors import Interrupted, one_line
from rlhf_ray.mirror import Mirror
from rlhf_ray.tuning.ledger import Ledger, run_name
from rlhf_ray.tuning.plan import Plan
from rlhf_ray.tuning.spec import Candidate
from rlhf_ray.tuning.trial import Workplace, make_job, read_job, run_trial
from rlhf_ray.waiting import waiting_for

_SEEDS_BEFORE_PRUNING = 2
_STOPPED = "Stopped. To go on, run the same command again."


class _Scribe(tune.Callback):
    def __init__(self, place: Workplace, ledger: Ledger) -> None:
        self._place, self._ledger = place, ledger
        self.trials_ended = 0

    def __reduce__(self) -> tuple:
        return tune.Callback, ()  # Tune pickles its callbacks for a restore that isn't used here

    def on_trial_start(self, iteration: int, trials: list, trial: Any, **info: Any) -> None:
        if "job" not in trial.config and trial.config not in self._ledger.draws:
            self._ledger.draws.append(dict(trial.config))
            self._ledger.save()

    def on_trial_result(
        self, iteration: int, trials: list, trial: Any, result: dict, **info: Any
    ) -> None:
        place, seed = self._place, result["seed"]
        candidate, _ = read_job(trial.config, place.spec)
        entry = self._ledger.entry(candidate)
        if "error" in result:
            entry.error = outcome = result["error"]
        else:
            if place.storage:
                name = run_name(candidate, seed)
                Mirror(f"{place.storage.rstrip('/')}/{name}").fetch(
                    place.folder / name, with_checkpoints=False
                )
            entry.scores[seed] = result["score"]
            outcome = f"{place.spec.objective} {result['score']:,.1f}"
        self._ledger.save()
        print(f"{candidate.name}, seed {seed}: {outcome}", file=sys.stderr, flush=True)

    def on_trial_complete(self, iteration: int, trials: list, trial: Any, **info: Any) -> None:
        self.trials_ended += 1

    def on_trial_error(self, iteration: int, trials: list, trial: Any, **info: Any) -> None:
        self.trials_ended += 1
        candidate, _ = read_job(trial.config, self._place.spec)
        cause = one_line(trial.get_error() or RuntimeError("its process died"))[-200:]
        self._ledger.entry(candidate).error = cause
        self._ledger.save()
        print(f"{candidate.name} failed: {cause}", file=sys.stderr, flush=True)


def search(place: Workplace, ledger: Ledger, plan: Plan) -> None:
    spec, options = place.spec, {}
    if spec.asha and spec.seeds > _SEEDS_BEFORE_PRUNING:
        options["scheduler"] = ASHAScheduler(
            max_t=spec.seeds + 1, grace_period=_SEEDS_BEFORE_PRUNING, reduction_factor=2
        )
    if spec.method == "optuna":
        import optuna
        from ray.tune.search.optuna import OptunaSearch

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        searcher = OptunaSearch(
            points_to_evaluate=list(ledger.draws), seed=spec.first_seed + len(ledger.draws)
        )
        options |= {
            "search_alg": ConcurrencyLimiter(searcher, plan.at_once),
            "num_samples": spec.samples,
        }
        space = {name: axis.domain() for name, axis in spec.axes.items()}
        _fit(place, ledger, plan, space, spec.samples, options)
    elif options:
        jobs = [make_job(spec.candidate(drawn), spec.search_seeds) for drawn in spec.draws()]
        _fit(place, ledger, plan, {"job": tune.grid_search(jobs)}, len(jobs), options)
    else:
        run_each(
            place,
            ledger,
            plan,
            [spec.candidate(drawn) for drawn in spec.draws()],
            spec.search_seeds,
        )


def run_each(
    place: Workplace,
    ledger: Ledger,
    plan: Plan,
    candidates: Sequence[Candidate],
    seeds: Sequence[int],
) -> None:
    """With nothing to prune, each run is a trial of its own, which fills a machine best."""
    jobs = list(dict.fromkeys(make_job(each, [seed]) for seed in seeds for each in candidates))
    _fit(place, ledger, plan, {"job": tune.grid_search(jobs)}, len(jobs), {})


def _fit(
    place: Workplace, ledger: Ledger, plan: Plan, space: dict, trials: int, options: dict
) -> None:
    os.environ["TUNE_DISABLE_AUTO_CALLBACK_LOGGERS"] = "1"  # each run has logs of its own
    os.environ["TUNE_DISABLE_STRICT_METRIC_CHECKING"] = "1"
    os.environ["TUNE_MAX_PENDING_TRIALS_PG"] = str(plan.at_once)
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    location: dict[str, Any] = {"storage_path": str(place.folder / ".tune")}
    if place.storage:
        system, root = fsspec.core.url_to_fs(place.storage)
        location = {
            "storage_path": f"{root}/.tune",
            "storage_filesystem": PyFileSystem(FSSpecHandler(system)),
        }
    scribe = _Scribe(place, ledger)
    trainable = tune.with_resources(
        tune.with_parameters(run_trial, place=place), tune.PlacementGroupFactory(plan.bundles)
    )
    tuner = tune.Tuner(
        trainable,
        param_space=space,
        tune_config=tune.TuneConfig(
            metric="objective",
            mode=place.spec.mode,
            reuse_actors=True,
            trial_dirname_creator=lambda trial: trial.trial_id,
            **options,
        ),
        run_config=tune.RunConfig(
            name=uuid.uuid4().hex[:8],
            verbose=0,
            callbacks=[scribe],
            failure_config=tune.FailureConfig(max_failures=1),
            **location,
        ),
    )
    with (
        waiting_for(plan.trial, "each trial", _STOPPED),
        Path(os.devnull).open("w") as nowhere,
        redirect_stdout(nowhere),  # Tune's own banners
    ):
        tuner.fit()
    if scribe.trials_ended < trials:  # Tune catches Ctrl-C, and returns
        raise Interrupted(_STOPPED)
