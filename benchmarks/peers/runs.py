"""Install each peer apart from the product, and time its script. Results are kept."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import CACHE
from rlhf_ray import Config
from rlhf_ray.envs.build import Env
from rlhf_ray.envs.demonstrators import demonstrate

HOME = CACHE / "peers"
_BASELINES = ["stable-baselines3==2.9.2", "sbx-rl==0.28.0", "gymnasium==1.2.2"]
_MUJOCO = ["gymnasium[mujoco]", "shimmy", "dm-env", "lxml", "pyparsing", "scipy", "tqdm"]
# The script, its first argument, and the virtual environment's name and packages.
PEERS = {
    "Stable-Baselines3": ("baselines.py", "stable_baselines3", "sb", _BASELINES),
    "SBX": ("baselines.py", "sbx", "sb", _BASELINES),
    "d3rlpy": ("offline_to_online.py", "d3rlpy", "d3rlpy", ["d3rlpy==2.8.1"]),
    "RLlib": ("stock_rllib.py", "rllib", None, []),
}
_BARE_START = """
import time, ray.rllib.algorithms.dqn
ray.init("local", include_dashboard=False)
print(time.time())
"""


def run(peer: str, measure: str, recipe: str, threads: int, seed: int = 0) -> dict[str, Any]:
    """What the script prints, and the seconds from its launch until then."""
    script, name, environment, packages = PEERS[peer]
    return _kept(
        f"{name}-{measure}-{recipe}-{threads}-{seed}",
        lambda: [
            *(_python(environment, packages), Path(__file__).with_name(script), name, measure),
            *("--recipe", recipe, "--threads", str(threads), "--seed", str(seed)),
            *("--demos", _demonstrations(seed)),
        ],
    )


def sac(peer: str, env: str, seed: int, steps: int, threshold: int = 0) -> dict[str, Any]:
    """Its score after `steps`, or with a `threshold`, whether and when it first passes that."""
    return _kept(
        f"sac-{peer}-{env.replace('/', '-')}-{steps}-{threshold}-{seed}",
        lambda: [
            *(
                _python("sac", [*_BASELINES, *_MUJOCO]),
                Path(__file__).with_name("sac.py"),
                peer,
                env,
            ),
            *(f"--seed={seed}", f"--steps={steps}", f"--threshold={threshold}"),
        ],
    )


def _kept(name: str, make_command: Callable[[], list]) -> dict[str, Any]:
    kept = HOME / "results" / f"{name}.json"
    if not kept.exists():
        command = make_command()
        started = time.time()
        result = json.loads(_last_line(command, os.environ))
        kept.parent.mkdir(exist_ok=True)
        kept.write_text(json.dumps(result | {"seconds": result["ended_at"] - started}))
        print(kept.stem, kept.read_text(), file=sys.stderr, flush=True)
    return json.loads(kept.read_text())


def best_threads(peer: str, measure: str, recipe: str) -> int:
    return max((1, 2), key=lambda threads: run(peer, measure, recipe, threads)["rate"])


def best_rate(peer: str, measure: str) -> float:
    return run(peer, measure, "zoo", best_threads(peer, measure, "zoo"))["rate"]


def bare_start_seconds() -> float:
    """Importing RLlib's DQN and starting Ray."""
    with tempfile.TemporaryDirectory() as home:
        # With this file in its home folder, Ray asks no cloud metadata address where it is.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        guard = {
            "HOME": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        started = time.time()
        return float(_last_line([sys.executable, "-c", _BARE_START], os.environ | guard)) - started


def _last_line(command: list, environment: Any) -> str:
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    if process.returncode:
        raise RuntimeError(f"{command} failed:\n{process.stderr}")
    return process.stdout.splitlines()[-1]


def _python(environment: str | None, packages: list[str]) -> Path:
    if environment is None:
        return Path(sys.executable)
    python, mark = HOME / environment / "bin/python", HOME / environment / "installed"
    if not mark.exists():
        subprocess.run([sys.executable, "-m", "venv", HOME / environment], check=True)
        torch = f"torch=={version('torch').partition('+')[0]}"
        for wanted in ([torch, *packages, "box2d-py", "pygame-ce"], ["--no-deps", "dm-control"]):
            subprocess.run([python, "-m", "pip", "install", "--quiet", *wanted], check=True)
        mark.touch()
    return python


def _demonstrations(seed: int) -> Path:
    """The episodes that `--demos novice` gives with that seed, as d3rlpy's columns."""
    path = HOME / f"novice-{seed}.npz"
    if not path.exists():
        episodes = demonstrate("novice", Config(seed=seed), Env(Config()))
        lengths = [len(episode) for episode in episodes]
        is_last = np.isin(np.arange(1, sum(lengths) + 1), np.cumsum(lengths))
        terminated = np.repeat([episode.terminated for episode in episodes], lengths)
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(
            path,
            observations=np.concatenate([episode.observations[:-1] for episode in episodes]),
            actions=np.concatenate([episode.actions for episode in episodes]),
            rewards=np.concatenate([episode.rewards for episode in episodes]),
            terminals=is_last & terminated,
            timeouts=is_last & ~terminated,
        )
    return path
