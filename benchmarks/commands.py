"""Every command on a small and a tenfold input, with peak memory: python -m benchmarks.commands

The envs are ones that the defaults and the code weren't tuned on.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import rlhf_ray
from rlhf_ray import Config, Run
from rlhf_ray.config.files import format_settings
from rlhf_ray.data.formats.rllib_json import write_episodes
from rlhf_ray.envs.build import Env
from rlhf_ray.envs.play import play_episode

ENV = "Acrobot-v1"
TRAIN = f"train --env {ENV} --teacher oracle --set stop_when_solved=false"
PONG = (
    "train --env ALE/Pong-v5 --feedback none --set learning_starts=200 --set eval_episodes=2 "
    "--set max_episode_steps=200"
)


def command(line: str, until: str | None = None) -> str:
    """Its seconds, to the end or to a line that holds `until`, and its process's peak memory."""
    started, peak = time.perf_counter(), [0]
    process = subprocess.Popen(
        [sys.executable, "-m", "rlhf_ray", *line.split()],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    threading.Thread(target=_follow_peak, args=(process.pid, peak), daemon=True).start()
    said = []
    for text in process.stdout:
        said.append(text)
        if until and until in text:
            break
    seconds = time.perf_counter() - started
    if until:
        process.terminate()
    status = process.wait()
    if until not in said[-1] if until else status:
        raise RuntimeError(f"rlhf-ray {line} failed:\n{''.join(said)}")
    return f"{seconds:.1f} s, {peak[0] / 1_024:,.0f} MB"


def _follow_peak(pid: int, peak: list[int]) -> None:
    """In kB. The figure that `wait` gives would include this process's own."""
    with suppress(OSError, IndexError):  # it has ended
        while True:
            peak[0] = int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0])
            time.sleep(0.02)


def measurements(n: int) -> Iterator[tuple[str, str]]:
    """In the current folder, on inputs `n` times the small ones."""
    yield "`--help`", command("--help")
    yield "`data info`: 100,000 steps", command(f"data info {demonstrations(200 * n)}")
    yield "`data convert` them", command("data convert demos.json copy.json")
    pretrain = f"--demos demos.json --steps 0 --set pretrain_updates={2_000 * n}"
    yield "Pretrain on them: 2,000 updates", command(f"{TRAIN} {pretrain} --out offline")
    yield "`train`: 10,000 steps", command(f"{TRAIN} --steps {10_000 * n} --out run")
    yield "Its checkpoints", f"{Run.open('run').summary['checkpoint_seconds']:.2f} s"
    yield "`resume` it for 1,000 more", command(f"resume run --steps {10_000 * n + 1_000}")
    rankings = f"--preset preferences --steps {10_000 * n} --max-queries {10 * n}"
    yield "`train` on 10 rankings: 10,000 steps", command(f"{TRAIN} {rankings} --out ranked")
    yield "Its slowest refit", f"{slowest_refit(Run.open('ranked')):.2f} s"
    yield "`train` on Pong: 500 steps", command(f"{PONG} --steps {500 * n} --out pong")
    yield "`eval`: 100 episodes", command(f"eval run --episodes {100 * n}")
    yield "`eval --video` of that run", command("eval run --episodes 1 --video film.mp4")
    yield "`report`: 4 runs", command(f"report {' '.join(copies('run', 4 * n))}")
    yield "`export --onnx`", command("export run --onnx policy.onnx")
    yield "`export --labels`: 10 rankings", command("export ranked --labels labels.csv")
    yield "`invite`", command("invite ranked Ada")
    yield "`label`: 1 new query, to its link", command(f"label ranked --new-queries {n}", "http")
    yield "`record`, to its link", command(f"record --env {ENV} --out played", "http")
    yield "`tune`: 4 trials of 100 steps", command(f"tune {search(4 * n)}")
    yield from calls(n)


def calls(n: int) -> Iterator[tuple[str, str]]:
    """From Python, with the imports done."""
    for name, call in {
        "`load_policy`": lambda: rlhf_ray.load_policy("run"),
        "`evaluate`: 100 episodes": lambda: rlhf_ray.evaluate("run", episodes=100 * n),
        "`write_report`: 4 runs": lambda: rlhf_ray.write_report(copies("run", 4 * n), "api.html"),
    }.items():
        call()
        started = time.perf_counter()
        call()
        yield name, f"{time.perf_counter() - started:.3f} s"


def demonstrations(episodes: int) -> str:
    """Random episodes of 500 steps: 20 distinct ones, repeated."""
    env = Env(Config(env=ENV))
    played = [play_episode(env, lambda _: 1, seed, epsilon=0.5) for seed in range(20)]
    write_episodes(Path("demos.json"), played * (episodes // 20), env.spaces)
    return "demos.json"


def slowest_refit(run: Run) -> float:
    return max(row.get("reward_model/refit_seconds", 0) for row in run.history())


def copies(run: str, count: int) -> list[str]:
    names = [f"{run}-{number}" for number in range(count)]
    for name in names:
        if not Path(name).exists():
            shutil.copytree(run, name, ignore=shutil.ignore_patterns("checkpoints"))
    return names


def search(trials: int) -> str:
    settings = {"env": ENV, "steps": 100, "eval_episodes": 2, "max_episode_steps": 50}
    spec = {
        "settings": settings | {"feedback": "none"},
        "search": {"n_step": {"grid": [1, 3]}},
        "seeds": trials // 2,
        "confirm_seeds": 0,
    }
    Path("search.yaml").write_text(format_settings(spec))
    return "search.yaml"


def main() -> None:
    rows = defaultdict(list)
    for n in (1, 10):
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            for name, result in measurements(n):
                print(f"{n}x {name}: {result}", file=sys.stderr, flush=True)
                rows[name].append(result)
            os.chdir("..")
    print("| Job | Small | Ten times the input |\n|---|---|---|")
    for name, results in rows.items():
        print(f"| {name} | {' | '.join(results)} |")


if __name__ == "__main__":
    main()
