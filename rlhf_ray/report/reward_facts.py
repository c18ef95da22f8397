"""What a run's reward has learned: noted as the run ends, and made into the report's tables."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from typing import Any

import numpy as np

from rlhf_ray.config.task import EnvSettings
from rlhf_ray.envs.spaces import Spaces
from rlhf_ray.episode import Episode
from rlhf_ray.feedback.query import Query, places
from rlhf_ray.feedback.store import Store
from rlhf_ray.report.measures import RunResult
from rlhf_ray.report.tables import TextTable
from rlhf_ray.storage.run_folder import Run, write_atomically

FILE = "learned_reward.json"
_MOST_ROWS, _MOST_ANSWERS = 10, 5
_LEAST_SHARE = 0.02
_DIRECTIONS = {
    "higher": "higher",
    "lower": "lower",
    "near": "near {:.2g}",
    "away": "away from {:.2g}",
    "mixed": "it depends",
}


def note_reward_facts(
    run: Run,
    queries: Mapping[str, Query],
    spaces: Spaces,
    returns: Callable[[Sequence[Episode]], np.ndarray],
) -> None:
    """They hold nothing of any answer, so erasing a labeller needn't touch them."""
    from rlhf_ray.rewards.influence import influences  # here, as a report needs no torch

    clips = [clip for query in queries.values() for clip in query.clips]
    facts = {
        "influences": [each._asdict() for each in influences(clips, spaces, returns)],
        "names_choices": len(spaces.actions.head_sizes) == 1 and spaces.actions.is_numbered,
        "first_action": 0 if spaces.is_joint else float(spaces.actions.bounds[0][0]),
        "returns": {key: returns(query.clips).tolist() for key, query in queries.items()},
    }
    write_atomically(run.path / FILE, json.dumps(facts).encode())


def reward_tables(record: RunResult) -> list[TextTable]:
    if not (path := record.path / FILE).exists():
        return []
    facts = json.loads(path.read_bytes())
    tables = [_influences_table(facts, record.config), _disputed_table(facts, Run(record.path))]
    return [table for table in tables if table.rows]


def _influences_table(facts: dict[str, Any], settings: EnvSettings) -> TextTable:
    total, rows = sum(each["size"] for each in facts["influences"]) or 1, []
    for each in facts["influences"][:_MOST_ROWS]:
        if (share := each["size"] / total) >= _LEAST_SHARE:
            name, wish = (_action if each["is_action"] else _number)(each, facts, settings)
            rows.append([name, f"{share:.0%}", wish])
    note = (
        "How much the ranked clips' learned returns change when one observed number is nudged, or "
        "one action is taken throughout. The settings observation_names and action_names name them."
    )
    return TextTable("What the reward cares for", note, ["What", "Share", "It prefers"], rows)


def _number(each: dict[str, Any], _: dict[str, Any], settings: EnvSettings) -> tuple[str, str]:
    names, index = settings.observation_names, each["number"]
    name = names[index] if names else f"observed number {index}"
    return name, _DIRECTIONS[each["direction"]].format(each["value"])


def _action(each: dict[str, Any], facts: dict[str, Any], settings: EnvSettings) -> tuple[str, str]:
    names, values = settings.action_names, (each["value"], each["worst"])
    if not facts["names_choices"]:
        name = names[each["number"]] if names else f"action {each['number']}"
        return name, "{:.2g}, and least {:.2g}".format(*values)
    shown = (names[int(v - facts["first_action"])] if names else f"{v:g}" for v in values)
    return "the action", "{}, and least {}".format(*shown)


def _disputed_table(facts: dict[str, Any], run: Run) -> TextTable:
    with closing(Store(run.feedback_path, read_only=True)) as store:
        answers = [
            each for each in store.answers() if each.ranks and each.query in facts["returns"]
        ]
    disputed = []
    for answer in answers:
        ranks, returns = np.array(answer.ranks), np.array(facts["returns"][answer.query])
        is_better = ranks[:, None] < ranks
        shortfalls = (returns - returns[:, None]).clip(min=0)[is_better]
        if shortfalls.any():
            orders = _order(ranks), _order(np.array(places(returns)))
            pairs = f"{np.count_nonzero(shortfalls)} of {len(shortfalls)}"
            disputed.append((-shortfalls.sum(), [answer.query, answer.labeller, *orders, pairs]))
    note = (
        "They may be slips, or show what the model has missed. Clips are numbered as in the "
        "exports. To drop an answer: rlhf-ray resume RUN --leave-out LABELLER@QUERY."
    )
    header = ["Query", "Labeller", "Their order", "The model's", "Pairs reversed"]
    rows = [row for _, row in sorted(disputed)[:_MOST_ANSWERS]]
    return TextTable("The answers that it disagrees with most", note, header, rows)


def _order(ranks: np.ndarray) -> str:
    return " > ".join(" = ".join(map(str, np.flatnonzero(ranks == r))) for r in np.unique(ranks))
