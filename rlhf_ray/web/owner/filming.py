"""A process that films policies, so that an env's crashes and CPU time never reach labellers."""

import os
import pickle
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import cloudpickle
import psutil

from rlhf_ray.config.task import EnvSettings
from rlhf_ray.errors import UserError, one_line

FILM_TIMEOUT_SECONDS = 300


class Filmer:
    """It starts with the first film, and stays for the next. Films are made one at a time."""

    def __init__(self, settings: EnvSettings, seconds: float | None, yields: bool) -> None:
        """Videos last up to `seconds`. If it `yields`, it has the lowest priority."""
        self._brief = (settings, seconds, yields)
        self._process: Any = None

    def film(self, policy: Path) -> bytes:
        try:
            process = self._process or self._start()
            (timer := threading.Timer(FILM_TIMEOUT_SECONDS, process.kill)).daemon = True
            timer.start()
            try:
                _send(process.stdin, policy.absolute())
                reply = pickle.load(process.stdout)
            finally:
                timer.cancel()
        except OSError, EOFError, ValueError, pickle.UnpicklingError:
            self.close()
            raise UserError("Filming was cut short.") from None
        if isinstance(reply, str):
            raise UserError(reply)
        return reply

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            process.kill()
            with suppress(OSError), process:  # closes its pipes, and waits
                pass

    def _start(self) -> Any:
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        )
        _send(self._process.stdin, self._brief)
        return self._process


def _send(pipe: IO[bytes], message: object) -> None:
    cloudpickle.dump(message, pipe)  # an env may have no name to go by
    pipe.flush()


def _serve() -> None:
    """Until the page has gone."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # for whatever the env prints
    settings, seconds, yields = pickle.load(sys.stdin.buffer)
    if yields:
        psutil.Process().nice(psutil.IDLE_PRIORITY_CLASS if psutil.WINDOWS else 19)
    import torch

    from rlhf_ray.dqn.policy import load_policy
    from rlhf_ray.envs.build import Env
    from rlhf_ray.envs.video import play_and_film

    torch.set_num_threads(1)
    env, seed = None, int(settings.rng("owner's video").integers(2**31))
    while path := pickle.load(sys.stdin.buffer):
        try:
            policy, env = load_policy(path), env or Env(settings, render=True)
            policy.check_fits(env)
            limit = seconds and round(seconds * env.frames_per_second)
            _send(replies, play_and_film(env, policy.choose, seed, limit=limit)[1])
        except Exception as error:
            env = None
            _send(replies, one_line(error))


if __name__ == "__main__":
    with suppress(EOFError):
        _serve()
