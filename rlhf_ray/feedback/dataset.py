"""Answers with their clips, as a folder that other programs can write and read."""

import io
import json
import re
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pydantic
from pydantic import Field

from rlhf_ray.data.formats.arrays import npz_arrays
from rlhf_ray.data.formats.columns import read_columns
from rlhf_ray.data.formats.frames import stacked
from rlhf_ray.data.formats.steps import StepColumns
from rlhf_ray.envs.spaces import Spaces
from rlhf_ray.episode import Episode
from rlhf_ray.errors import UserError, one_line
from rlhf_ray.feedback.export import answer_records
from rlhf_ray.feedback.query import Answer, Query, places
from rlhf_ray.feedback.store import Store
from rlhf_ray.storage.run_folder import Run, check_version

FORMAT_VERSION = 1
ANSWERS, _ABOUT = "answers.jsonl", "dataset.json"
_MAX_LINE_BYTES = 2**16
_FACTS = ("terminated", "truncated", "seed", "epsilon")


class _Line(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(
        extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True
    )

    clips: Annotated[
        list[Annotated[str, Field(pattern=r"^\w[\w. -]*$")]], Field(min_length=2, max_length=8)
    ]
    ranks: list[float] | None
    query: str | None = None
    labeller: Annotated[str, Field(min_length=1, max_length=80)] | None = None
    seconds: pydantic.NonNegativeFloat | None = None
    display_order: list[int] | None = None
    step: Annotated[int, Field(ge=0, lt=2**63)] = 0
    created_at: str | None = None
    answered_at: str | None = None
    goal: int = 1


def is_dataset(path: Path) -> bool:
    return (path / ANSWERS).is_file() and not (path / "run.json").exists()


def write_dataset(run: Run, spaces: Spaces, folder: Path) -> int:
    """Returns how many answers it holds. Nothing is overwritten."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} exists already: choose another name.")
    records, names = answer_records(run), dict[str, list[str]]()
    with _made_whole(folder) as scratch, closing(Store(run.feedback_path, read_only=True)) as store:
        (scratch / "clips").mkdir()
        made_at = dict(store.database.run("SELECT key, created_at FROM queries"))
        lines = []
        for record in records:
            if (key := record["query"]) not in names:
                clips = store.clips(key)
                names[key] = [f"{len(names)}-{position}" for position in range(len(clips))]
                for position, (name, clip) in enumerate(zip(names[key], clips, strict=True)):
                    _write_clip(scratch / "clips", name, clip, store.video(key, position), spaces)
            known = {name: value for name, value in record.items() if name in _Line.model_fields}
            lines.append(json.dumps({"clips": names[key], **known, "created_at": made_at[key]}))
        (scratch / ANSWERS).write_text("".join(f"{line}\n" for line in lines))
        about = {"version": FORMAT_VERSION, "env": run.config.env, "goal": store.edition().goal}
        (scratch / _ABOUT).write_text(json.dumps(about | {"instructions": run.config.instructions}))
    return len(lines)


@contextmanager
def _made_whole(folder: Path) -> Iterator[Path]:
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".exporting-", dir=folder.parent) as scratch:
            (inner := Path(scratch, "dataset")).mkdir()
            yield inner
            if folder.exists():
                folder.rmdir()
            shutil.move(inner, folder)
    except OSError as error:
        raise UserError(f"Can't write {folder}: {error.strerror}. Choose another path.") from None


def own_actions(clip: Episode, spaces: Spaces) -> np.ndarray:
    return np.array([spaces.actions.own(action) for action in clip.actions])


def _write_clip(
    folder: Path, name: str, clip: Episode, video: bytes | None, spaces: Spaces
) -> None:
    facts: Any = {fact: value for fact in _FACTS if (value := getattr(clip, fact)) is not None}
    np.savez_compressed(
        folder / f"{name}.npz", **clip.arrays() | {"actions": own_actions(clip, spaces)} | facts
    )
    if video:
        (folder / f"{name}.mp4").write_bytes(video)


def read_dataset(folder: Path, spaces: Spaces, needs_rewards: bool = False) -> Store:
    """The answers about its last goal, in memory."""
    lines, store = list(_lines(folder / ANSWERS)), Store(None)
    goal = _about(folder).get("goal") or max((line.goal for _, line in lines), default=1)
    read_clip = partial(_read_clip, spaces=spaces, needs_rewards=needs_rewards)
    clips_of: dict[str, list[str]] = {}
    for number, line in lines:
        if line.goal != goal:
            continue
        key, where = line.query or f"line-{number}", f"{folder / ANSWERS}, line {number}"
        if clips_of.setdefault(key, line.clips) != line.clips:
            raise UserError(f"{where}: an earlier line gives the query {key} other clips.")
        if not store.has_query(key):
            _add_query(store, folder / "clips", key, line, read_clip)
        labeller = line.labeller or "imported"
        if store.has_answered(key, labeller):
            raise UserError(f"{where}: {labeller} has answered {key} already. Name each labeller.")
        ranks = line.ranks and places([-rank for rank in line.ranks])
        order = line.display_order and tuple(line.display_order)
        store.add_answer(Answer(key, labeller, ranks or None, line.seconds, order or None))
        sql = "UPDATE answers SET answered_at = ? WHERE query = ? AND labeller = ?"
        if line.answered_at:
            store.database.run(sql, (line.answered_at, key, labeller))
    return store


def _about(folder: Path) -> dict[str, Any]:
    if not (path := folder / _ABOUT).exists():
        return {}
    try:
        about = dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise UserError(f"Can't read {path}: {one_line(error)}") from None
    check_version(about.get("version", FORMAT_VERSION), FORMAT_VERSION, path)
    return about


def _lines(path: Path) -> Iterator[tuple[int, _Line]]:
    number = 0
    try:
        with path.open(encoding="utf-8-sig") as file:
            while text := file.readline(_MAX_LINE_BYTES):
                number += 1
                if text.strip():
                    yield number, _checked(_Line.model_validate_json(text))
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        cause = ": ".join([*map(str, first["loc"][:1]), first["msg"]])
        raise UserError(f"{path}, line {number}: {cause}.") from None
    except (OSError, ValueError) as error:
        raise UserError(f"{path}, line {number}: {one_line(error)}.") from None


def _checked(line: _Line) -> _Line:
    if line.ranks is not None and len(line.ranks) != len(line.clips):
        raise ValueError("give each clip a rank, with 1 for the best")
    if line.display_order and sorted(line.display_order) != list(range(len(line.clips))):
        raise ValueError("display_order must hold each clip's index once, from 0")
    return line


def _add_query(
    store: Store, folder: Path, key: str, line: _Line, read: Callable[[Path], Episode]
) -> None:
    names = [re.sub(r"\.npz$", "", name) for name in line.clips]
    clips = tuple(read(folder / f"{name}.npz") for name in names)
    films = [folder / f"{name}.mp4" for name in names]
    videos = [film.read_bytes() for film in films] if all(map(Path.is_file, films)) else []
    store.add_query(Query(key, line.step, clips), videos)
    if line.created_at:
        store.database.run(
            "UPDATE queries SET created_at = ? WHERE key = ?", (line.created_at, key)
        )


def _read_clip(path: Path, spaces: Spaces, needs_rewards: bool) -> Episode:
    try:
        with zipfile.ZipFile(io.BytesIO(path.read_bytes())) as archive:
            arrays = npz_arrays(archive)
            facts = {name: arrays[name].item() for name in _FACTS if name in arrays}
            masks = arrays["masks"].astype(bool) if "masks" in arrays else None
            columns = read_columns(
                {k: arrays[k] for k in arrays if k not in (*_FACTS, "masks")}, {}
            )
        observations, count = columns.pop("obs"), len(columns["actions"])
        if not count or len(observations) != count + 1:
            raise ValueError("a clip has some actions, and one more observation than those")
        if needs_rewards and "rewards" not in columns:
            raise ValueError("it has no rewards. Add them, or use --preset preferences")
        if masks is not None and masks.shape != (count + 1, *spaces.actions.shape):
            raise ValueError("its masks don't fit the env's actions")
        pairs = {"obs": observations[:-1], "new_obs": observations[1:], "dones": np.zeros(count)}
        steps = StepColumns.of(columns | pairs).fitted_to(spaces)
        seen = np.concatenate([steps.observations[:1], steps.next_observations])
        endings = bool(facts.get("terminated")), bool(facts.get("truncated"))
        clip = Episode(
            seen,
            steps.actions,
            steps.rewards,
            *endings,
            facts.get("seed"),
            facts.get("epsilon"),
            masks,
        )
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        raise UserError(f"{path}: {one_line(error)}.") from None
    return stacked(clip, spaces)
