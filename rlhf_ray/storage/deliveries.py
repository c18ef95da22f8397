"""Every policy that a run has delivered, with its video and what the summary said of it."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlhf_ray.errors import UserError
from rlhf_ray.storage.run_folder import Run, write_atomically

# The summary's keys that describe the policy in the folder.
POLICY_FACTS = (
    *("policy_env_steps", "score", "score_standard_error", "score_episodes", "teacher_score"),
)
VERDICT_FACTS = ("taught", "predicts_answers", "preferred_to_earlier")


@dataclass(frozen=True)
class Delivery:
    facts_path: Path  # written last, so a delivery that has one is whole

    @property
    def number(self) -> int:
        return int(self.facts_path.stem)

    @property
    def policy_path(self) -> Path:
        return self.facts_path.with_suffix(".safetensors")

    @property
    def video_path(self) -> Path:
        return self.facts_path.with_suffix(".mp4")

    @property
    def facts(self) -> dict[str, Any]:
        return json.loads(self.facts_path.read_bytes())


def deliveries(run: Run) -> list[Delivery]:
    """Oldest first."""
    return [Delivery(path) for path in sorted((run.path / "delivered").glob("[0-9]*.json"))]


def find_delivery(run: Run, number: int) -> Delivery:
    kept = {each.number: each for each in deliveries(run)}
    if number not in kept:
        choice = f"choose 1 to {len(kept)}" if kept else "it has delivered none"
        raise UserError(f"{run.path} has no delivered policy number {number}: {choice}.")
    return kept[number]


def current_delivery(run: Run) -> Delivery | None:
    """The one that is the run's policy."""
    policy = run.policy_path.read_bytes() if run.policy_path.exists() else None
    newest_first = deliveries(run)[::-1]
    return next((each for each in newest_first if each.policy_path.read_bytes() == policy), None)


def keep_delivered(run: Run) -> None:
    """The run's policy, unless it is kept already."""
    if not (run.policy_path.exists() and run.summary_path.exists()) or current_delivery(run):
        return
    number = 1 + max((each.number for each in deliveries(run)), default=0)
    new, summary = Delivery(run.path / "delivered" / f"{number:04d}.json"), run.summary
    new.facts_path.parent.mkdir(exist_ok=True)
    _copy(run.policy_path, new.policy_path)
    _copy(run.video_path, new.video_path)
    facts = {name: summary.get(name) for name in (*POLICY_FACTS, *VERDICT_FACTS)}
    facts |= {"rankings": summary["queries_answered"], "instructions": run.config.instructions}
    write_atomically(new.facts_path, json.dumps(facts, indent=2).encode())


def go_back(run: Run, number: int) -> None:
    """Make that one the run's policy again."""
    earlier = find_delivery(run, number)
    keep_delivered(run)
    _copy(earlier.policy_path, run.policy_path)
    _copy(earlier.video_path, run.video_path)
    facts = earlier.facts
    run.save_summary(run.summary | {name: facts[name] for name in (*POLICY_FACTS, *VERDICT_FACTS)})


def _copy(source: Path, target: Path) -> None:
    if source.exists():
        write_atomically(target, source.read_bytes())
    else:
        target.unlink(missing_ok=True)
