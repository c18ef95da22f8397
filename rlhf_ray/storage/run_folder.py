"""Where a run keeps what, and how it is written safely."""

import errno
import json
import os
import re
import shlex
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

import filelock

from rlhf_ray.config.config import Config
from rlhf_ray.config.files import read_settings
from rlhf_ray.config.migrations import upgraded_settings
from rlhf_ray.errors import UserError

FORMAT_VERSION = 1
SEARCH_RESULTS = "search.json"  # the file that makes a folder a search
_OWN_ENTRIES = {
    *("run.json", "summary.json", "history.jsonl", "report.csv", SEARCH_RESULTS),
    *("checkpoints", "trials", "delivered", "learned_reward.json"),
}
_FULL_DISK = (errno.ENOSPC, errno.EDQUOT)
_DISK_ERRORS = (*_FULL_DISK, errno.EROFS, errno.EACCES, errno.EIO)


def write_atomically(path: Path, content: bytes) -> None:
    """After a crash, `path` holds either the old content or all of the new."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_output(path: Path, content: bytes) -> None:
    """Write a file that the user named, and any folders on the way to it."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content)
    except OSError as error:
        raise UserError(f"Can't write {path}: {error.strerror}. Choose another path.") from None


def check_version(found: object, supported: int, path: Path) -> None:
    if str(found) != str(supported):
        raise UserError(
            f"{path} has format version {found}, and this rlhf-ray reads version {supported}: "
            "upgrade rlhf-ray."
        )


@dataclass(frozen=True)
class Run:
    """A run folder."""

    path: Path

    @staticmethod
    def check_unused(path: Path | None) -> None:
        if path and path.exists() and (not path.is_dir() or any(path.iterdir())):
            raise _in_use(path)

    @classmethod
    def create(cls, config: Config, path: Path | None = None) -> Run:
        """Claim a folder for a new run. One that holds anything is never overwritten."""
        path = path or config.out or unused_folder(Path("runs"), config.env)
        try:
            cls.check_unused(path)
            path.mkdir(parents=True, exist_ok=True)
            (path / "run.json").touch(exist_ok=False)  # of two racing processes, one fails here
            identity = {"version": FORMAT_VERSION, "id": uuid.uuid4().hex}
            try:
                write_atomically(path / "run.json", json.dumps(identity).encode())
                (run := cls(path)).save_config(config)
            except OSError:
                (path / "run.json").unlink()  # or the folder would count as used
                raise
        except FileExistsError:
            raise _in_use(path) from None
        except OSError as error:
            raise UserError(
                f"Can't create {path}: {error.strerror}. Choose another --out."
            ) from None
        return run

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Run:
        marker = Path(path) / "run.json"
        try:
            version = json.loads(marker.read_bytes())["version"]
        except OSError, ValueError, KeyError:
            raise UserError(
                f"{os.fspath(path)} is not a run folder: give the folder that `train` printed."
            ) from None
        check_version(version, FORMAT_VERSION, marker)
        return cls(Path(path))

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def identity(self) -> str:
        """The same for every copy of the run."""
        return json.loads((self.path / "run.json").read_bytes())["id"]

    @property
    def config(self) -> Config:
        return Config(**upgraded_settings(read_settings(self.path / "config.yaml")))

    def save_config(self, config: Config) -> None:
        write_atomically(self.path / "config.yaml", config.to_yaml().encode())

    @property
    def summary_path(self) -> Path:
        return self.path / "summary.json"

    @property
    def summary(self) -> dict[str, Any]:
        return json.loads(self.summary_path.read_bytes())

    @property
    def is_finished(self) -> bool:
        return self.summary_path.exists() and self.summary["finished"]

    def save_summary(self, summary: dict[str, Any]) -> None:
        text = json.dumps({"version": FORMAT_VERSION} | summary, indent=2, allow_nan=False)
        write_atomically(self.summary_path, f"{text}\n".encode())

    @property
    def feedback_path(self) -> Path:
        """The SQLite file with the queries, their clips and the answers."""
        return self.path / "feedback.sqlite"

    @property
    def history_path(self) -> Path:
        return self.path / "history.jsonl"

    def history(self) -> list[dict[str, float]]:
        """The logged metrics, oldest first. Each row has `env_steps`, and some of the metrics."""
        if not self.history_path.exists():
            return []
        *whole_lines, _being_written = self.history_path.read_bytes().split(b"\n")
        return [json.loads(line) for line in whole_lines]

    @property
    def policy_path(self) -> Path:
        """The policy that a finished run delivers."""
        return self.path / "policy.safetensors"

    @property
    def reward_path(self) -> Path:
        return self.path / "reward.safetensors"

    @property
    def video_path(self) -> Path:
        return self.path / "policy.mp4"

    @property
    def report_path(self) -> Path:
        return self.path / "report.html"

    @property
    def untaught_policy_path(self) -> Path:
        """The policy as `teach` found it, when the current goal was set."""
        return self.path / "untaught.safetensors"

    def snapshot_path(self, env_steps: int) -> Path:
        return self.path / "snapshots" / f"{env_steps:010d}.safetensors"

    def snapshots(self) -> list[Path]:
        """The policy snapshots, oldest first."""
        return sorted((self.path / "snapshots").glob("[0-9]*.safetensors"))

    def checkpoints(self) -> list[Path]:
        """The checkpoint folders, oldest first."""
        return sorted((self.path / "checkpoints").glob("[0-9]*"))

    def owns(self, file: Path) -> bool:
        """Whether writing that JSON or CSV file would spoil one of the run's own."""
        folder, file = self.path.resolve(), file.resolve()
        return file.is_relative_to(folder) and file.relative_to(folder).parts[0] in _OWN_ENTRIES

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Held while a process trains in the folder or serves its page. Explains disk faults."""
        try:
            held = filelock.FileLock(self.path / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise UserError(
                f"Another rlhf-ray process is using {self.path}: use its link, or stop it first."
            ) from None
        except OSError as error:
            raise self._unwritable(error) from None
        try:
            with held:
                yield
        except OSError as error:
            if error.errno not in _DISK_ERRORS:
                raise
            raise self._unwritable(error) from error

    def _unwritable(self, error: OSError) -> UserError:
        cure = "make room" if error.errno in _FULL_DISK else "copy it to a writable place"
        return UserError(
            f"Can't write to {self.path} ({error.strerror}). The last good checkpoint and every "
            f"answer stand: {cure}, then `rlhf-ray resume {shlex.quote(str(self.path))}`."
        )


def _in_use(path: Path) -> UserError:
    is_run = (path / "run.json").exists()
    cure = f", or go on with `rlhf-ray resume {path}`" if is_run else ""
    return UserError(f"{path} is already in use: choose another --out{cure}.")


def unused_folder(parent: Path, label: str) -> Path:
    """A new, empty folder, named by the label and the time."""
    name = re.sub(r"[^\w-]+", "-", label) + datetime.now().strftime("-%Y%m%d-%H%M%S")
    for attempt in count(1):
        path = parent / (name if attempt == 1 else f"{name}-{attempt}")
        try:
            path.mkdir(parents=True)
            break
        except OSError as error:
            if not path.exists():
                raise UserError(f"Can't create {path}: {error.strerror}. Give an --out.") from None
    return path
