"""Run `rlhf-ray train` many times, keeping each finished run by code version, settings and seed."""

import hashlib
import json
import shutil
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

from rlhf_ray.config_file import format_settings
from rlhf_ray.report.measures import Record

ROOT = Path(__file__).resolve().parent.parent
CACHE = ROOT / "benchmarks" / ".cache"
# These parts of the package can't change what a run learns.
_IRRELEVANT = {"cli", "labeling", "report", "tuning", "__pycache__"}


@cache
def code_version() -> str:
    digest = hashlib.sha256()
    sources = [
        *(ROOT / "rlhf_ray").rglob("*"),
        ROOT / "benchmarks/tasks.py",
        ROOT / "examples/hover.py",
    ]
    for path in sorted(sources):
        if path.is_file() and not _IRRELEVANT & set(path.relative_to(ROOT).parts):
            digest.update(path.relative_to(ROOT).as_posix().encode() + path.read_bytes())
    return digest.hexdigest()[:12]


def folder_for(settings: Mapping[str, Any], seed: int) -> Path:
    key = hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:12]
    return CACHE / code_version() / key / f"seed-{seed}"


def run(settings: Mapping[str, Any], seed: int) -> Record:
    """One whole process. Its summary gains `process_seconds`."""
    folder = folder_for(settings, seed)
    timing = folder / "process.json"
    if not timing.exists():
        shutil.rmtree(folder, ignore_errors=True)  # half a run has no true timing
        folder.parent.mkdir(parents=True, exist_ok=True)
        file = folder.with_suffix(".yaml")
        file.write_text(format_settings({**settings, "seed": seed}))
        command = [sys.executable, "-m", "rlhf_ray", "train", "--config", file, "--out", folder]
        started = time.perf_counter()
        process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        if process.returncode:
            raise RuntimeError(f"{file} failed:\n{process.stderr}")
        timing.write_text(json.dumps({"process_seconds": time.perf_counter() - started}))
        shutil.rmtree(folder / "checkpoints")
    record = Record.read(folder)
    record.summary.update(json.loads(timing.read_text()))
    print(
        f"{dict(settings)} seed {seed}: {record.summary['score']:.1f}", file=sys.stderr, flush=True
    )
    return record


def run_all(
    rows: Mapping[str, tuple[Mapping[str, Any], Sequence[int]]], at_once: int = 1
) -> dict[str, list[Record]]:
    """Each row's settings on its seeds. Time things only with `at_once` at 1."""
    with ThreadPoolExecutor(at_once) as pool:
        futures = {
            name: [pool.submit(run, settings, seed) for seed in seeds]
            for name, (settings, seeds) in rows.items()
        }
        return {name: [future.result() for future in row] for name, row in futures.items()}
