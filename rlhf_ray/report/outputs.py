"""The two files of a report. Neither replaces someone else's file, unless it was named."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from rlhf_ray.errors import UserError
from rlhf_ray.storage.run_folder import write_output

DEFAULT_NAME = "report.html"
# How the files of every release so far begin. A CSV with a column added is no longer ours.
_OWN_HTML = re.compile(rb"<!doctype html>.*<title>rlhf-ray report: ", re.DOTALL)
_OWN_CSV = re.compile(
    rb"\xef\xbb\xbfmethod,seed,greedy_steps_to_0,steps_to_solve,training_steps_to_0,"
    rb"training_steps_to_threshold,final_return,queries_answered,labeller_minutes,env_steps,"
    rb"wall_seconds(,video_seconds,taught,teacher_score)?(,offline_change_\d+)*\r?\n"
)
_OPENING_BYTES = 2**16


@dataclass(frozen=True)
class ReportFiles:
    html: Path
    csv: Path

    @classmethod
    def at(cls, out: str | os.PathLike[str] | None) -> Self:
        """Refuses, before anything is written, if either file can't be."""
        html = Path(DEFAULT_NAME if out is None else out)
        if html.suffix.lower() not in (".html", ".htm"):
            raise UserError(f"A report is HTML: give {html} a name that ends in .html.")
        csv = html.with_suffix(".csv")
        if out is None:
            _check_replaceable(html, _OWN_HTML)
        _check_replaceable(csv, _OWN_CSV)
        return cls(html, csv)

    def write(self, page: str, figures: str) -> None:
        write_output(self.html, page.encode())
        write_output(self.csv, figures.encode("utf-8-sig"))


def _check_replaceable(path: Path, own: re.Pattern[bytes]) -> None:
    with suppress(OSError), path.open("rb") as file:
        if own.match(file.read(_OPENING_BYTES)):
            return
    if os.path.lexists(path):
        raise UserError(
            f"The report would overwrite {path}, which isn't an earlier report's: "
            "move it, or choose another --out."
        )
