"""Reading RLlib JSON, beside RLlib's JsonReader: python -m benchmarks.reading [STEPS...]

The files are JsonWriter's default output: 8 observed numbers, in lines of 200 steps that cut across
episodes of 250. JsonReader only has to keep the batches; rlhf-ray also checks and joins them.
The other formats hold as many steps, with no `new_obs`.
"""

import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from ray.rllib.offline.json_reader import JsonReader
from ray.rllib.offline.json_writer import JsonWriter
from ray.rllib.policy.sample_batch import SampleBatch

from rlhf_ray import Config
from rlhf_ray.data.formats.reading import read_episodes
from rlhf_ray.envs.build import Env

LINE, EPISODE = 200, 250


def write(folder: str, steps: int) -> None:
    rng, writer = np.random.default_rng(0), JsonWriter(folder)
    states = np.zeros((LINE + 1, 8), np.float32)
    for first in range(0, steps, LINE):
        states = np.concatenate([states[-1:], rng.standard_normal((LINE, 8), np.float32)])
        episodes, times = np.divmod(first + np.arange(LINE), EPISODE)
        columns = {
            "actions": rng.integers(4, size=LINE),
            "rewards": rng.standard_normal(LINE, np.float32),
        }
        endings = {"terminateds": times == EPISODE - 1, "truncateds": np.zeros(LINE, bool)}
        writer.write(
            SampleBatch(
                obs=states[:-1], new_obs=states[1:], eps_id=episodes, t=times, **columns, **endings
            )
        )
    writer.cur_file.close()


def write_others(folder: Path, steps: int) -> list[Path]:
    rng = np.random.default_rng(0)
    seen = rng.standard_normal((steps, 8), np.float32)
    rest = {
        "actions": rng.integers(4, size=steps),
        "rewards": rng.standard_normal(steps, np.float32),
        "terminals": np.arange(steps) % EPISODE == EPISODE - 1,
        "timeouts": np.zeros(steps, bool),
    }
    np.savez(folder / "data.npz", observations=seen, **rest)
    with h5py.File(folder / "data.h5", "w") as file:
        file.update(rest | {"observations": seen})
    table = pa.table({f"obs_{i}": column for i, column in enumerate(seen.T)} | rest)
    pyarrow.csv.write_csv(table, folder / "data.csv")
    pyarrow.parquet.write_table(table, folder / "data.parquet")
    return sorted(folder.glob("data.*"))


def read(reader: str, folder: str) -> None:
    spaces = Env(Config()).spaces
    before, started = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
    kept = (
        read_episodes(folder, spaces)
        if reader != "JsonReader"
        else list(JsonReader(folder).read_all_files())
    )
    seconds, grown = (
        time.perf_counter() - started,
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before,
    )
    print(f"| {sum(map(len, kept)):,} | {reader} | {seconds:.1f} | {grown / 1024:,.0f} |")


def measure(reader: str, source: str) -> None:
    command = [sys.executable, __file__, "--read", reader, source]
    subprocess.run(command, check=True, stderr=subprocess.DEVNULL)


def main(sizes: list[int]) -> None:
    print("| Steps | Reader | Seconds | Peak memory added, MB |\n|---|---|---|---|", flush=True)
    for steps in sizes:
        with tempfile.TemporaryDirectory() as folder:
            write(folder, steps)
            measure("rlhf-ray", folder)
            measure("JsonReader", folder)
            with ProcessPoolExecutor(1) as pool:  # or the readers would inherit its peak memory
                files = pool.submit(write_others, Path(folder), steps).result()
            for file in files:
                measure(f"rlhf-ray, {file.suffix}", str(file))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--read"]:
        read(*sys.argv[2:])
    else:
        main([int(float(size)) for size in sys.argv[1:]] or [10**6, 10**7])
