"""Run trials through Ray Tune, and note their results."""

import logging
import os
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

from rlhf_ray.cluster.waiting import waiting_for
from rlhf_ray.errors import Interrupted, one_line, say
from rlhf_ray.storage.mirror import Mirror
from rlhf_ray.tuning.plan import Plan
from rlhf_ray.tuning.results import SearchResults, run_name
from rlhf_ray.tuning.spec import Candidate
from rlhf_ray.tuning.trial import TrialInputs, make_job, read_job, run_trial

_SEEDS_BEFORE_PRUNING = 2
_STOPPED = "Stopped. To go on, run the same command again."


class _ResultCollector(tune.Callback):
    def __init__(self, inputs: TrialInputs, results: SearchResults) -> None:
        self._inputs, self._results = inputs, results
        self.trials_ended = 0

    def __reduce__(self) -> tuple:
        return tune.Callback, ()  # Tune pickles its callbacks for a restore that isn't used here

    def on_trial_start(self, *, trial: Any, **info: Any) -> None:
        if "job" not in trial.config and trial.config not in self._results.draws:
            self._results.draws.append(dict(trial.config))
            self._results.save()

    def on_trial_result(self, *, trial: Any, result: dict, **info: Any) -> None:
        inputs, seed = self._inputs, result["seed"]
        candidate, _ = read_job(trial.config, inputs.spec)
        entry = self._results.entry(candidate)
        if "error" in result:
            entry.error = outcome = result["error"]
        else:
            if inputs.storage:
                name = run_name(candidate, seed)
                Mirror(f"{inputs.storage.rstrip('/')}/{name}").fetch(
                    inputs.folder / name, with_checkpoints=False
                )
            entry.scores[seed] = result["score"]
            outcome = f"{inputs.spec.objective} {result['score']:,.1f}"
        self._results.save()
        say(f"{candidate.name}, seed {seed}: {outcome}")

    def on_trial_complete(self, **info: Any) -> None:
        self.trials_ended += 1

    def on_trial_error(self, *, trial: Any, **info: Any) -> None:
        self.trials_ended += 1
        candidate, _ = read_job(trial.config, self._inputs.spec)
        cause = one_line(trial.get_error() or RuntimeError("its process died"))[-200:]
        self._results.entry(candidate).error = cause
        self._results.save()
        say(f"{candidate.name} failed: {cause}")


def search(inputs: TrialInputs, results: SearchResults, plan: Plan) -> None:
    spec, options = inputs.spec, {}
    if spec.asha and spec.seeds > _SEEDS_BEFORE_PRUNING:
        options["scheduler"] = ASHAScheduler(
            max_t=spec.seeds + 1, grace_period=_SEEDS_BEFORE_PRUNING, reduction_factor=2
        )
    if spec.method == "optuna":
        import optuna
        from ray.tune.search.optuna import OptunaSearch

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        searcher = OptunaSearch(
            points_to_evaluate=list(results.draws), seed=spec.first_seed + len(results.draws)
        )
        limited = ConcurrencyLimiter(searcher, plan.at_once)
        options |= {"search_alg": limited, "num_samples": spec.samples}
        space = {name: axis.domain() for name, axis in spec.axes.items()}
        _fit(inputs, results, plan, space, spec.samples, options)
    elif options:
        jobs = [make_job(spec.candidate(drawn), spec.search_seeds) for drawn in spec.draws()]
        _fit(inputs, results, plan, {"job": tune.grid_search(jobs)}, len(jobs), options)
    else:
        run_each(inputs, results, plan, list(map(spec.candidate, spec.draws())), spec.search_seeds)


def run_each(
    inputs: TrialInputs,
    results: SearchResults,
    plan: Plan,
    candidates: Sequence[Candidate],
    seeds: Sequence[int],
) -> None:
    """With nothing to prune, each run is a trial of its own, which fills a machine best."""
    jobs = list(dict.fromkeys(make_job(each, [seed]) for seed in seeds for each in candidates))
    _fit(inputs, results, plan, {"job": tune.grid_search(jobs)}, len(jobs), {})


def _fit(
    inputs: TrialInputs, results: SearchResults, plan: Plan, space: dict, trials: int, options: dict
) -> None:
    os.environ["TUNE_DISABLE_AUTO_CALLBACK_LOGGERS"] = "1"  # each run has logs of its own
    os.environ["TUNE_DISABLE_STRICT_METRIC_CHECKING"] = "1"
    os.environ["TUNE_MAX_PENDING_TRIALS_PG"] = str(plan.at_once)
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    location: dict[str, Any] = {"storage_path": str(inputs.folder / ".tune")}
    if inputs.storage:
        system, root = fsspec.core.url_to_fs(inputs.storage)
        arrow = PyFileSystem(FSSpecHandler(system))
        location = {"storage_path": f"{root}/.tune", "storage_filesystem": arrow}
    collector = _ResultCollector(inputs, results)
    trainable = tune.with_resources(
        tune.with_parameters(run_trial, inputs=inputs), tune.PlacementGroupFactory(plan.bundles)
    )
    tuner = tune.Tuner(
        trainable,
        param_space=space,
        tune_config=tune.TuneConfig(
            metric="objective",
            mode=inputs.spec.mode,
            reuse_actors=True,
            trial_dirname_creator=lambda trial: trial.trial_id,
            **options,
        ),
        run_config=tune.RunConfig(
            name=uuid.uuid4().hex[:8],
            verbose=0,
            callbacks=[collector],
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
    if collector.trials_ended < trials:  # Tune catches Ctrl-C, and returns
        raise Interrupted(_STOPPED)
