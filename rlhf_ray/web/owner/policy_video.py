"""A video of a run's newest policy, filmed only while the owner is looking."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import closing
from pathlib import Path
from typing import Any

import cloudpickle
import psutil

from rlhf_ray.config.task import EnvSettings
from rlhf_ray.errors import UserError
from rlhf_ray.storage.run_folder import Run

# Filming takes a few seconds of CPU, so beside training it is rare and has the lowest priority.
SECONDS_BETWEEN_FILMS = 120
FILM_TIMEOUT_SECONDS = 300


class PolicyVideo:
    def __init__(self, run: Run, settings: EnvSettings) -> None:
        self.mp4: bytes | None = None
        self._run, self._settings = run, settings
        self._shown: dict[str, Any] = {"caption": None, "problem": None}
        self._busy = threading.Lock()
        self._last_policy: tuple[Path, float] | None = None
        self._last_started = -float("inf")

    def refresh(self, *, is_training: bool) -> dict[str, Any]:
        """Says what there is to show, and starts on a newer policy if it is time to."""
        newest = self._newest_policy()
        is_due = not is_training or time.monotonic() - self._last_started > SECONDS_BETWEEN_FILMS
        if newest and newest != self._last_policy and is_due and self._busy.acquire(blocking=False):
            self._last_policy, self._last_started = newest, time.monotonic()
            threading.Thread(target=self._film, args=(newest[0], is_training), daemon=True).start()
        return self._shown | {"filming": self._busy.locked()}

    def _newest_policy(self) -> tuple[Path, float] | None:
        files = [*self._run.snapshots()[-1:], self._run.policy_path]
        try:
            dated = [(file, file.stat().st_mtime) for file in files if file.exists()]
        except FileNotFoundError:  # training removed it just now
            return None
        return max(reversed(dated), key=lambda pair: pair[1], default=None)

    def _film(self, policy: Path, is_training: bool) -> None:
        """In another process, so that the env's crashes and CPU time never reach the labellers."""
        try:
            with tempfile.TemporaryDirectory(prefix="rlhf-ray-") as folder:
                video, priority = Path(folder, "policy.mp4"), "low" if is_training else "usual"
                result = subprocess.run(
                    [sys.executable, "-m", __name__, policy, video, priority],
                    input=cloudpickle.dumps(self._settings),  # its env may have no name to go by
                    capture_output=True,
                    timeout=FILM_TIMEOUT_SECONDS,
                    env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                )
                if result.returncode != 0:
                    lines = result.stderr.decode(errors="replace").splitlines() or [
                        "Filming was cut short."
                    ]
                    self._shown = self._shown | {"problem": lines[-1]}
                    return
                self.mp4 = video.read_bytes()
            is_snapshot = policy.stem.isdigit()
            caption = f"After {int(policy.stem):,} env steps" if is_snapshot else "As delivered"
            self._shown = {"caption": caption, "problem": None}
        except subprocess.TimeoutExpired:
            self._shown = self._shown | {"problem": "Filming took too long."}
        finally:
            self._busy.release()


def _film_here(policy: str, video: str, priority: str) -> None:
    if priority == "low":
        psutil.Process().nice(psutil.IDLE_PRIORITY_CLASS if psutil.WINDOWS else 19)
    from rlhf_ray.dqn.policy import load_policy
    from rlhf_ray.envs.build import Env
    from rlhf_ray.envs.video import play_and_film

    try:
        config = cloudpickle.loads(sys.stdin.buffer.read())
        seed = int(config.rng("owner's video").integers(2**31))
        with closing(Env(config, render=True)) as env:
            (player := load_policy(policy)).check_fits(env)
            _, mp4 = play_and_film(env, player.choose, seed)
    except UserError as error:
        sys.exit(str(error))
    Path(video).write_bytes(mp4)


if __name__ == "__main__":
    _film_here(*sys.argv[1:])
