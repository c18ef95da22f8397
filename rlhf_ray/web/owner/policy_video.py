"""Videos of a run's policies, filmed only while the owner is looking."""

import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlhf_ray.config.config import Config
from rlhf_ray.errors import UserError
from rlhf_ray.storage.run_folder import Run
from rlhf_ray.web.owner.filming import Filmer
from rlhf_ray.web.status import TRAINING_STATES, State

# Filming takes seconds of CPU, so beside `train` it is rare and has the lowest priority.
SECONDS_BETWEEN_FILMS, SECONDS_WHILE_TEACHING = 120, 8
_VIDEO_SECONDS_WHILE_TEACHING = 12

Source = tuple[Path, int]  # a policy's file or its video, and when that was written


@dataclass(frozen=True)
class Video:
    source: Source
    mp4: bytes

    def facts(self) -> dict[str, Any]:
        path, written_at = self.source
        steps = int(path.stem) if path.stem.isdigit() else None
        caption = "As delivered" if steps is None else f"After {steps:,} steps of practice"
        return {"version": str(written_at), "steps": steps, "caption": caption}


class PolicyVideos:
    """`newest`, and in `teach` the `untaught` one too. All start alike."""

    def __init__(self, run: Run, config: Config) -> None:
        self.videos: dict[str, Video] = {}
        self._run, self._is_teaching = run, config.open_ended
        seconds = _VIDEO_SECONDS_WHILE_TEACHING if self._is_teaching else None
        self._filmer = Filmer(config, seconds, yields=not self._is_teaching)
        self._busy, self._problem = threading.Lock(), ""
        self._tried: dict[str, Source] = {}
        self._last_started = -float("inf")

    def refresh(self, state: State, is_looking: bool) -> dict[str, Any]:
        """Says what there is to show, and starts on a newer policy if it is time to."""
        run = self._run
        if state == "finished" and (source := _dated(run.video_path)):
            if self._tried.get("newest") != source:
                self._tried["newest"] = source
                self.videos["newest"] = Video(source, run.video_path.read_bytes())
        elif is_looking and state != "finishing":
            policies = filter(None, map(_dated, (run.policy_path, *run.snapshots()[-1:])))
            gap = SECONDS_WHILE_TEACHING if self._is_teaching else SECONDS_BETWEEN_FILMS
            if self._is_teaching:
                self._start("untaught", _dated(run.untaught_policy_path))
            if state != "training" or time.monotonic() > self._last_started + gap:
                self._start("newest", max(policies, key=lambda each: each[1], default=None))
        is_filming = self._busy.locked() and state in (*TRAINING_STATES, "collecting")
        shown = {name: video.facts() for name, video in self.videos.copy().items()}
        return shown | {"filming": is_filming, "problem": self._problem}

    def close(self) -> None:
        self._filmer.close()

    def _start(self, name: str, source: Source | None) -> None:
        if source and source != self._tried.get(name) and self._busy.acquire(blocking=False):
            self._tried[name] = source
            if name == "newest":
                self._last_started = time.monotonic()
            threading.Thread(target=self._film, args=(name, source), daemon=True).start()

    def _film(self, name: str, source: Source) -> None:
        try:
            video = Video(source, self._filmer.film(source[0]))
            if self._tried[name] == source:  # or the delivered policy's has come meanwhile
                self.videos[name], self._problem = video, ""
        except UserError as error:
            self._problem = str(error)
        finally:
            self._busy.release()


def _dated(path: Path) -> Source | None:
    try:
        return path, path.stat().st_mtime_ns
    except FileNotFoundError:
        return None
