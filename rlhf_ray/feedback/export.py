"""Write a run's answers as JSON Lines or CSV."""

import csv
import io
import json
from collections import defaultdict
from contextlib import closing
from pathlib import Path
from typing import Any

from rlhf_ray.errors import UserError
from rlhf_ray.feedback.database import Database
from rlhf_ray.feedback.store import IS_LEFT_OUT
from rlhf_ray.storage.run_folder import Run, write_output

_ANSWER_COLUMNS = ("query", "step", "labeller", "answered_at", "seconds")
_CLIP_COLUMNS = ("clip", "shown_as", "rank", "epsilon", "env_return", "steps")
_GOAL = "1 + (SELECT count(*) FROM goals WHERE after_query < queries.id)"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def export_labels(run: Run, file: Path) -> int:
    """Write the current answers, in the format that the ending names. Returns how many."""
    render = {".jsonl": _json_lines, ".json": _json_lines, ".csv": _csv}.get(file.suffix.lower())
    if render is None:
        raise UserError(f"Can't tell the format from {file}: end it in .jsonl or .csv.")
    if run.owns(file):
        raise UserError(f"{file} belongs to the run: choose another name.")
    records = answer_records(run)
    write_output(file, render(records).encode())
    return len(records)


def answer_records(run: Run) -> list[dict[str, Any]]:
    if not run.feedback_path.exists():
        return []
    with closing(Database(run.feedback_path)) as database:
        answers = database.run(
            f"SELECT ranks, display_order, {_GOAL}, {', '.join(_ANSWER_COLUMNS)} FROM answers "
            f"JOIN queries ON key = query WHERE NOT {IS_LEFT_OUT} ORDER BY answers.id"
        )
        clips = defaultdict(list)
        sql = "SELECT query, epsilon, env_return, steps FROM clips ORDER BY position"
        for key, *facts in database.run(sql):
            clips[key].append(facts)

    records = []
    for ranks, order, goal, *facts in answers:
        record = dict(zip(_ANSWER_COLUMNS, facts, strict=True))
        record["ranks"] = ranks and json.loads(ranks)
        record["display_order"] = order and json.loads(order)
        by_fact = zip(*clips[record["query"]], strict=True)
        record |= zip(("epsilons", "env_returns", "steps"), by_fact, strict=True)
        records.append(record | {"goal": goal})
    return records


def _json_lines(records: list[dict[str, Any]]) -> str:
    return "".join(json.dumps(record) + "\n" for record in records)


def _csv(records: list[dict[str, Any]]) -> str:
    """A row for each clip of each answer."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow([*_ANSWER_COLUMNS, *_CLIP_COLUMNS, "goal"])
    for record in records:
        answer = [inert(record[column]) for column in _ANSWER_COLUMNS]
        ranks, order = record["ranks"], record["display_order"]
        facts = zip(record["epsilons"], record["env_returns"], record["steps"], strict=True)
        for clip, clip_facts in enumerate(facts):
            shown_as = order and order.index(clip) + 1
            rank = ranks and ranks[clip]
            writer.writerow([*answer, clip, shown_as, rank, *clip_facts, record["goal"]])
    return text.getvalue()


def inert(cell: Any) -> Any:
    """Spreadsheets run text that starts like a formula, unless it follows an apostrophe."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell
