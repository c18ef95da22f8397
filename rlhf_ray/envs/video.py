"""Film episodes as MP4 that browsers play."""

import math
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import imageio.v2 as imageio
import numpy as np

from rlhf_ray.envs.build import Env
from rlhf_ray.envs.play import Playthrough, play_episode
from rlhf_ray.episode import Episode

# Drawing is the main cost of a clip, so faster envs are filmed at every second or third step.
MAX_FRAMES_PER_SECOND = 30


class Camera:
    """Watches steps `start` to `stop` of a playthrough, and encodes them in real time."""

    def __init__(self, env: Env, start: int = 0, stop: float = math.inf) -> None:
        self._start, self._stop = start, stop
        self._stride = math.ceil(env.frames_per_second / MAX_FRAMES_PER_SECOND)
        self._folder = tempfile.TemporaryDirectory(prefix="rlhf-ray-")
        self._path = Path(self._folder.name, "clip.mp4")
        self._writer: Any = imageio.get_writer(
            self._path,
            fps=env.frames_per_second / self._stride,
            codec="libx264",
            pixelformat="yuv420p",
            quality=None,
            macro_block_size=1,
            ffmpeg_log_level="error",
            output_params=["-preset", "veryfast", "-threads", "1", "-movflags", "+faststart"],
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._writer.close()
        self._folder.cleanup()

    def watch(self, play: Playthrough) -> None:
        step = len(play.actions)
        is_due = (step - self._start) % self._stride == 0 or play.over or step == self._stop
        if self._start <= step <= self._stop and is_due:
            frame = play.env.render()
            height, width = frame.shape[:2]
            if height % 2 or width % 2:  # H.264 needs even sides
                frame = np.pad(frame, ((0, height % 2), (0, width % 2), (0, 0)), mode="edge")
            self._writer.append_data(frame)

    def finish(self) -> bytes:
        self._writer.close()
        return self._path.read_bytes()


def play_and_film(
    env: Env,
    act: Callable[[np.ndarray], int],
    seed: int,
    epsilon: float | None = None,
    limit: int | None = None,
) -> tuple[Episode, bytes]:
    """A new episode and its MP4. `env` must have been made with `render=True`."""
    with Camera(env) as camera:
        return play_episode(env, act, seed, epsilon, camera.watch, limit), camera.finish()


def film_again(env: Env, episode: Episode, start: int, stop: int) -> bytes | None:
    """The MP4 of part of a past episode, or None if its seed and actions don't reproduce it."""
    if episode.seed is None:
        return None
    with Camera(env, start, stop) as camera:
        play = Playthrough(env, episode.seed)
        for step in range(stop + 1):
            if not np.array_equal(play.observations[-1], episode.observations[step]):
                return None
            camera.watch(play)
            if step < stop:
                if play.over:
                    return None
                play.step(int(episode.actions[step]))
        return camera.finish()


def as_gif(mp4: bytes) -> bytes:
    from imageio_ffmpeg import get_ffmpeg_exe

    with tempfile.TemporaryDirectory(prefix="rlhf-ray-") as folder:
        source, target = Path(folder, "clip.mp4"), Path(folder, "clip.gif")
        source.write_bytes(mp4)
        own_palette = "split[a][b];[a]palettegen=64[p];[b][p]paletteuse=none"
        command = [
            get_ffmpeg_exe(),
            "-v",
            "error",
            "-i",
            str(source),
            "-vf",
            own_palette,
            str(target),
        ]
        subprocess.run(command, check=True, stdin=subprocess.DEVNULL)
        return target.read_bytes()
