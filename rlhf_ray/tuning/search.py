"""A whole search: check it, run it, rerun the winner on fresh seeds, and report."""

import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from rlhf_ray.api import preflight
from rlhf_ray.api.evaluation import film_policy
from rlhf_ray.cluster.capacity import Capacity
from rlhf_ray.cluster.hardware import cpu_count
from rlhf_ray.cluster.start import Preload, lasting_path, ray_session
from rlhf_ray.config.config import Config, PageOptions
from rlhf_ray.config.files import format_settings, read_settings
from rlhf_ray.config.migrations import search_defaults
from rlhf_ray.dqn.policy import load_policy
from rlhf_ray.episode import Episode
from rlhf_ray.errors import UserError, say
from rlhf_ray.feedback.simulated import find_scorer
from rlhf_ray.feedback.store import Store
from rlhf_ray.report.page import read_search, write_own_report
from rlhf_ray.rllib.head_start import are_played
from rlhf_ray.storage.mirror import Mirror, mirrored
from rlhf_ray.storage.run_folder import SEARCH_RESULTS, Run, write_atomically
from rlhf_ray.tuning.plan import Plan
from rlhf_ray.tuning.results import SearchResults
from rlhf_ray.tuning.spec import Candidate, Spec, on_device
from rlhf_ray.web.teacher import open_page


def tune(
    file: str | os.PathLike[str],
    *,
    out: str | os.PathLike[str] | None = None,
    changes: Mapping[str, Any] | None = None,
    page: PageOptions | None = None,
    address: str | None = None,
    storage: str | None = None,
) -> Run:
    """Run the search in `file`, or go on with it. `changes` are keys of the file, or settings."""
    spec, page = _read_spec(Path(file), changes or {}), page or PageOptions()
    folder = lasting_path(Path(out or Path("runs", Path(file).stem))).absolute()
    if storage and not folder.exists() and Mirror(storage).files():
        Mirror(storage).fetch(folder, with_checkpoints=False)
    if (folder / SEARCH_RESULTS).exists():
        spec = spec.replace(defaults=search_defaults(read_settings(folder / "config.yaml")))
    configs = spec.check()
    demonstrations, has_images = _try_out(spec, configs, page, address)
    # Many small networks sharing a GPU mostly wait for their turn on it.
    device = "auto" if has_images else "cpu"
    configs = [on_device(config, device) for config in configs]
    cpus = max(cpu_count(), 1 + max(config.num_env_runners or 0 for config in configs))
    # Trials have a runtime env of their own, so they can't use workers that were started early.
    preload = Preload("rlhf_ray.tuning.trials", workers=0)
    with ray_session(cpus, address, preload), ExitStack() as stack:
        from rlhf_ray.tuning import trials
        from rlhf_ray.tuning.trial import TrialInputs

        capacity = Capacity.at_most()
        plan = Plan.fit(configs, capacity)
        if capacity.can_have_several_nodes and not storage:
            raise UserError(
                "The cluster's nodes share no disk: "
                "give the search a --storage URI that all can reach."
            )
        search = _open_folder(folder, spec, configs[0])
        stack.enter_context(search.lock())
        results = SearchResults(folder, spec)
        results.save()
        Store(search.feedback_path).close()
        stack.enter_context(mirrored(search, storage))
        say(f"Search folder: {folder}\n{plan.describe(spec, configs)}")
        people = None
        if any(config.asks_people for config in configs):
            people = stack.enter_context(open_page(search, page))
            people.announce()
        inputs = TrialInputs(spec, folder, storage, people, demonstrations, device)

        trials.search(inputs, results, plan)
        best = results.ranking()[0]
        if not best["is_complete"]:
            raise UserError(
                f"No candidate finished all its seeds. The best got as far as: {best['error']}"
            )
        winner = Candidate(best["settings"])
        write_atomically(folder / "best.yaml", format_settings(spec.values(winner)).encode())
        if spec.confirm_seeds:
            results.confirming = {"winner": winner, "default": Candidate({})}
            trials.run_each(
                inputs, results, plan, list(results.confirming.values()), spec.fresh_seeds
            )
        if people:
            people.publish("finished")
        shown = Run(folder / ((results.confirmation() or [best])[0]["runs"] or best["runs"])[0])
        with suppress(Exception):  # many envs draw nothing
            film_policy(load_policy(shown), shown.config, shown.video_path)
        write_own_report(search)
        shutil.rmtree(folder / ".tune", ignore_errors=True)
    return search


def _read_spec(file: Path, changes: Mapping[str, Any]) -> Spec:
    own = {name: value for name, value in changes.items() if name in Spec.model_fields}
    spec = Spec(**read_settings(file) | own)
    settings = {name: value for name, value in changes.items() if name not in own}
    if clashes := settings.keys() & spec.search.keys():
        raise UserError(f"{clashes.pop()} is searched in {file}, so it can't be set too.")
    return spec.replace(settings=spec.settings | settings)


def _try_out(
    spec: Spec, configs: Sequence[Config], page: PageOptions, address: str | None
) -> tuple[dict[tuple[str, str | None], Sequence[Episode]], bool]:
    """Try each env, teacher and data set. Returns the files' episodes, and if there are images."""
    loaded: dict[tuple[str, str | None], Sequence[Episode]] = {}
    has_images = False
    for config in {(c.env, c.teacher, c.demos, c.feedback): c for c in configs}.values():
        is_scripted = are_played(config.demos)  # each run then plays its own
        tried = config.replace(device="auto", demo_steps=1)
        _, env, demonstrations = preflight.check_new(tried, page, address)
        has_images |= env.spaces.has_pictures
        if spec.objective == "steps_to_solve" and env.reward_threshold is None:
            raise UserError(
                f"{config.env} has no reward threshold to solve: set reward_threshold, "
                "or use the objective area or final_return."
            )
        if spec.objective == "teacher_score" and not find_scorer(config.teacher, env.spaces):
            raise UserError("The objective teacher_score needs teacher: module:function.")
        if not is_scripted:
            loaded[config.env, config.demos] = demonstrations
    return loaded, has_images


def _open_folder(
    folder: Path,
    spec: Spec,
    config: Config,
) -> Run:
    if not (folder / SEARCH_RESULTS).exists():
        return Run.create(config, folder)
    if read_search(folder)["spec"] != spec.model_dump(mode="json"):
        raise UserError(f"{folder} holds a different search: choose another --out.")
    return Run.open(folder)
