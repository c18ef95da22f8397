"""Memory, disk and checkpoint time over a run of over ten times the usual length.

python -m benchmarks.long_run
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import torch

from rlhf_ray import Config, Run
from rlhf_ray.data.replay import Replay
from rlhf_ray.envs.build import Env

STEPS, BUFFER = 160_000, 20_000
SETTINGS = [
    f"buffer_size={BUFFER}",
    "stop_when_solved=false",
    "checkpoint_seconds=1",
    "keep_snapshots=10",
]


def watch(folder: Path) -> list[tuple[float, float, float]]:
    """Env steps, and MB of memory in all its processes and on disk, once a second."""
    command = [sys.executable, "-m", "rlhf_ray", "train", "--demos=novice", "--teacher=oracle"]
    command += [f"--steps={STEPS}", f"--out={folder}", *(f"--set={each}" for each in SETTINGS)]
    process, samples = psutil.Popen(command, stdout=subprocess.DEVNULL), []
    while process.poll() is None:
        time.sleep(1)
        try:
            memory = sum(p.memory_info().rss for p in (process, *process.children(recursive=True)))
            disk = sum(
                path.stat().st_size for path in folder.rglob("*") if "partial" not in str(path)
            )
            samples.append((Run(folder).history()[-1]["env_steps"], memory / 1e6, disk / 1e6))
        except psutil.Error, OSError, IndexError:
            continue  # a process or file went as it was being read
    return samples


def atari_replay_bytes() -> int:
    config = Config(env="ALE/Pong-v5")
    table = Replay(config, Env(config).spaces, torch.device("meta")).online
    return sum(column.nbytes for column in vars(table).values() if isinstance(column, torch.Tensor))


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        samples = watch(Path(scratch, "run"))
        summary = json.loads(Path(scratch, "run/summary.json").read_text())
    for share in (0.25, 0.5, 0.75, 0.95):
        steps, memory, disk = next(sample for sample in samples if sample[0] >= share * STEPS)
        print(f"At {steps:,.0f} steps: {memory:,.0f} MB of memory, {disk:.1f} MB on disk")
    print(f"Checkpoints: {summary['checkpoint_seconds'] / summary['wall_seconds']:.1%} of the time")
    print(f"A replay of 1M Atari steps: {atari_replay_bytes() / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
