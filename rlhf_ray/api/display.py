"""The progress bar, on stderr. Away from a terminal it is a plain line now and then."""

import logging
import time
from collections import deque
from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Column

from rlhf_ray.training.loop import Loop

_PLAIN_LINE_SECONDS = 10
_SPEED_WINDOW = 10  # iterations


class Display(logging.Handler):
    """While it is open, the package's warnings are printed above the bar."""

    def __init__(self, quiet: bool) -> None:
        super().__init__(logging.WARNING)
        self._console = Console(
            stderr=True, highlight=False, markup=False, soft_wrap=True, quiet=quiet
        )
        text = TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True))
        self._bar = Progress(
            BarColumn(12),
            text,
            console=self._console,
            transient=True,
            disable=not self._console.is_terminal,
            refresh_per_second=4,
            redirect_stdout=False,
        )
        self._task = self._bar.add_task("")
        self._printed_at = time.monotonic()
        self._last = (time.monotonic(), 0, "")
        self._recent: deque[tuple[float, int]] = deque(maxlen=_SPEED_WINDOW)  # seconds, steps

    def __enter__(self) -> Self:
        logging.getLogger("rlhf_ray").addHandler(self)
        if not self._bar.disable:
            self._bar.start()
        return self

    def __exit__(self, *error: object) -> None:
        if not self._bar.disable:
            self._bar.stop()
        logging.getLogger("rlhf_ray").removeHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        self.say(record.getMessage())

    def say(self, message: str) -> None:
        self._console.print(message)

    def say_waiting(self, loop: Loop) -> None:
        if not loop.config.open_ended:  # which rests after most answers
            self.say("Waiting for rankings on the labelling page. Ctrl-C saves and stops.")

    def show(self, loop: Loop) -> None:
        now, steps, phase = time.monotonic(), loop.progress.env_steps, loop.phase
        then, steps_then, phase_then = self._last
        self._last = (now, steps, phase)
        if phase_then == "online" and steps_then:  # the first rounds wait for runners to start
            self._recent.append((now - then, steps - steps_then))
        line = self._describe(loop)
        self._bar.update(self._task, description=line, completed=steps, total=loop.config.steps)
        has_first_speed = phase_then == "online" and len(self._recent) == 1
        is_due = has_first_speed or now > self._printed_at + _PLAIN_LINE_SECONDS
        if self._bar.disable and is_due and phase != "waiting":
            self._printed_at = now
            self.say(line)

    def _describe(self, loop: Loop) -> str:
        config, progress, figures = loop.config, loop.progress, loop.method.figures
        parts = [f"{progress.env_steps:,}/{config.steps:,} steps"]
        if config.open_ended:
            answered = loop.interventions.queries_answered
            parts = [f"{answered:,} rankings", f"{progress.env_steps:,} steps"]
        if figures.learned_return is not None:
            parts.append(f"learned return {figures.learned_return:.1f}")
        if figures.held_out_accuracy is not None:
            parts.append(f"held-out {figures.held_out_accuracy:.0%}")
        if progress.recent_return is not None and config.uses_env_reward:
            parts.append(f"return {progress.recent_return:.1f}")
        if loop.phase == "offline":
            parts.append(f"offline: {loop.counters.offline_updates_due:,} updates to go")
        elif loop.phase == "waiting":
            parts.append(f"waiting for answers ({loop.interventions.open_count} open)")
        elif loop.phase == "finishing":
            parts.append("choosing and scoring the policy")
        elif not config.open_ended:
            parts.append(f"epsilon {loop.epsilon:.2f}")
            if steps := sum(steps for _, steps in self._recent):
                speed = steps / sum(seconds for seconds, _ in self._recent)
                left = timedelta(seconds=round(max(0, config.steps - progress.env_steps) / speed))
                parts += [f"{speed:,.0f} steps/s", f"{left} left"]
        return "  ".join(parts)
