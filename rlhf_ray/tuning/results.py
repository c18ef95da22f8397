"""A search's results so far, kept on disk as they come."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from rlhf_ray.report.page import SEARCH_FORMAT_VERSION, read_search
from rlhf_ray.storage.run_folder import SEARCH_RESULTS, write_atomically
from rlhf_ray.tuning.spec import Candidate, Spec


def run_name(candidate: Candidate, seed: int) -> str:
    return f"trials/{candidate.key}/seed-{seed}"


@dataclass
class Entry:
    candidate: Candidate
    scores: dict[int, float] = field(default_factory=dict)  # by seed
    error: str | None = None

    def describe(self, seeds: list[int], name: str | None = None) -> dict[str, Any]:
        done = [seed for seed in seeds if seed in self.scores]
        scores = [self.scores[seed] for seed in done]
        return {
            "name": name or self.candidate.name,
            "settings": self.candidate.settings,
            "objective": float(np.mean(scores)) if scores else None,
            "scores": scores,
            "runs": [run_name(self.candidate, seed) for seed in done],
            "is_complete": done == seeds,
            "error": self.error,
        }


class SearchResults:
    def __init__(self, folder: Path, spec: Spec) -> None:
        self._path, self._spec = folder / SEARCH_RESULTS, spec
        self._entries: dict[str, Entry] = {}
        self.confirming: dict[str, Candidate] = {}
        # What Optuna proposed. A search that is run again proposes the same first.
        self.draws: list[dict] = read_search(folder)["draws"] if self._path.exists() else []

    def entry(self, candidate: Candidate) -> Entry:
        return self._entries.setdefault(candidate.key, Entry(candidate))

    def ranking(self) -> list[dict[str, Any]]:
        """Best first. Candidates that didn't run all their seeds come after those that did."""
        sign = 1 if self._spec.mode == "min" else -1
        described = [entry.describe(self._spec.search_seeds) for entry in self._entries.values()]
        return sorted(
            (each for each in described if each["runs"] or each["error"]),
            key=lambda each: (-len(each["runs"]), sign * (each["objective"] or 0), each["name"]),
        )

    def confirmation(self) -> list[dict[str, Any]]:
        seeds = self._spec.fresh_seeds
        return [self.entry(c).describe(seeds, name) for name, c in self.confirming.items()]

    def save(self) -> None:
        contents = {
            "version": SEARCH_FORMAT_VERSION,
            "spec": self._spec.model_dump(mode="json"),
            "objective": self._spec.objective,
            "draws": self.draws,
            "candidates": self.ranking(),
            "confirmation": [each for each in self.confirmation() if each["runs"]],
        }
        write_atomically(self._path, json.dumps(contents, indent=1).encode())
