"""Run `rlhf-ray train` many times, keeping each finished run by code version, settings and seed."""

import hashlib
import json
import math
import shutil
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from rlhf_ray import Config, Run
from rlhf_ray.cluster.capacity import Capacity
from rlhf_ray.cluster.hardware import cpu_count
from rlhf_ray.cluster.start import ray_session
from rlhf_ray.config.files import format_settings
from rlhf_ray.envs.mujoco import choose_renderer
from rlhf_ray.report.measures import RunResult
from rlhf_ray.report.tables import TextTable

ROOT = Path(__file__).resolve().parent.parent
CACHE = ROOT / "benchmarks" / ".cache"
# These parts of the package can't change what a run learns.
_IRRELEVANT = {"cli", "web", "report", "__pycache__"}


@cache
def code_version() -> str:
    digest = hashlib.sha256()
    sources = [
        *(ROOT / "rlhf_ray").rglob("*"),
        ROOT / "benchmarks/tasks.py",
        ROOT / "benchmarks/joined.py",
        *(ROOT / "benchmarks/wishes").glob("[a-z]*.py"),
        ROOT / "benchmarks/robot_tasks.py",
        *(ROOT / "examples").glob("*.py"),
    ]
    for path in sorted(sources):
        if path.is_file() and not _IRRELEVANT & set(path.relative_to(ROOT).parts):
            digest.update(path.relative_to(ROOT).as_posix().encode() + path.read_bytes())
    return digest.hexdigest()[:12]


def folder_for(settings: Mapping[str, Any], seed: int) -> Path:
    key = hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:12]
    return CACHE / code_version() / key / f"seed-{seed}"


def run(settings: Mapping[str, Any], seed: int) -> RunResult:
    """One whole process, timed. Its summary gains `process_seconds`."""
    folder = folder_for(settings, seed)
    timing = folder / "process.json"
    if not timing.exists():
        shutil.rmtree(folder, ignore_errors=True)  # half a run has no true timing
        folder.parent.mkdir(parents=True, exist_ok=True)
        file = folder.with_suffix(".yaml")
        file.write_text(format_settings({**settings, "seed": seed}))
        command = [sys.executable, "-m", "rlhf_ray", "train", "--config", file, "--out", folder]
        started = time.time()
        process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        if process.returncode:
            raise RuntimeError(f"{file} failed:\n{process.stderr}")
        timing.write_text(
            json.dumps({"started_at": started, "process_seconds": time.time() - started})
        )
    record = RunResult.read(folder)
    record.summary.update(json.loads(timing.read_text()))
    return record


def logged_times(record: RunResult, metric: str) -> list[tuple[int, float, float]]:
    """Each logged step and value of a metric from `run`, and the seconds since its launch."""
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(record.path / "tensorboard"), {"scalars": 0}).Reload()
    started = record.summary["started_at"]
    return [(each.step, each.value, each.wall_time - started) for each in events.Scalars(metric)]


def _train(settings: Mapping[str, Any], seed: int, folder: Path) -> None:
    """As a search's trials do: in a worker that is already up, with no video or report."""
    from rlhf_ray.tuning.trial import train_in

    train_in(folder, Config(**{"num_env_runners": 0, **settings, "seed": seed}))
    print(f"{dict(settings)} seed {seed}: {Run(folder).summary['score']:.1f}", file=sys.stderr)


def run_all(
    rows: Mapping[str, tuple[Mapping[str, Any], Sequence[int]]],
) -> dict[str, list[RunResult]]:
    """Each row's settings on its seeds, a core for each run. On a GPU they share the card."""
    import ray

    folders = {name: [folder_for(row[0], seed) for seed in row[1]] for name, row in rows.items()}
    jobs = {
        folder: (settings, seed)
        for name, (settings, seeds) in rows.items()
        for seed, folder in zip(seeds, folders[name], strict=True)
        if not Run(folder).is_finished
    }
    if jobs:
        choose_renderer()  # for the workers
        with ray_session(cpu_count()):
            gpus = math.floor(100 * Capacity.now().gpus / cpu_count()) / 100
            train = ray.remote(num_gpus=gpus, max_calls=0)(_train)
            ray.get([train.remote(*job, folder) for folder, job in jobs.items()])
    return {name: [RunResult.read(folder) for folder in each] for name, each in folders.items()}


def markdown(table: TextTable) -> str:
    lines = [table.header, ["---"] * len(table.header), *table.rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
