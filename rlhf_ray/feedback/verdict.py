"""Did the answers teach anything? Two tests that random answers fail, and the words for it."""

import math
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

# Of random answers, about 3 runs in 100 get this many standard deviations above chance.
_SURE = 1.9
_CLEARLY_PREFERRED = 0.75
_USEFUL_ACCURACY = 0.65
_EARLY_ANSWERS = 12  # until then, even a careful teacher is often hard to predict
TAUGHT_WORDS = {True: "yes", False: "no", None: "too little to tell"}


class PairCount(NamedTuple):
    """Of some pairs of clips in one answer, how many were put the expected way round."""

    right: float
    pairs: float
    variance: float  # of `right`, if the answer is random

    @classmethod
    def of_ranking(cls, right: float, pairs: float) -> Self:
        """For all pairs of some clips, as in Kendall's tau."""
        clips = (1 + math.sqrt(1 + 8 * pairs)) / 2
        return cls(right, pairs, pairs * (2 * clips + 5) / 36)

    @classmethod
    def of_sides(cls, ranks: Sequence[float], favourites: int) -> Self:
        """For the first clips against the rest, as in Mann and Whitney's U. A tie counts half."""
        wins = np.sign(np.subtract.outer(ranks[favourites:], ranks[:favourites])) / 2 + 0.5
        return cls(float(wins.sum()), wins.size, wins.size * (len(ranks) + 1) / 12)

    @classmethod
    def total(cls, counts: Iterable[Self]) -> Self:
        return cls(*np.reshape(list(counts), (-1, 3)).sum(axis=0).tolist())

    def weighted(self, weight: float) -> Self:
        return type(self)(self.right * weight, self.pairs * weight, self.variance * weight**2)

    @property
    def share(self) -> float | None:
        return self.right / self.pairs if self.pairs else None

    def lead(self, over: float = 0.5) -> float:
        """How far it is above that share, in standard deviations."""
        return (self.right - over * self.pairs) / math.sqrt(self.variance) if self.pairs else 0.0


class Verdict(NamedTuple):
    """None means that there is too little to tell."""

    taught: bool | None = None
    predicts_answers: bool | None = None
    preferred_to_earlier: float | None = None


def judge(held_out: PairCount, blind: PairCount, is_final: bool) -> Verdict:
    """`blind` sets the delivered policy's clips against earlier policies'."""
    predicts = True if held_out.lead() >= _SURE else None
    if not predicts and held_out.lead(_USEFUL_ACCURACY) <= -_SURE:
        predicts = False
    if blind.share is None:
        return Verdict(predicts if is_final else None, predicts)
    # The blind test is the more direct, so it weighs double.
    lead = (2 * blind.lead() + held_out.lead()) / math.sqrt(4 + bool(held_out.pairs))
    is_preferred = blind.share >= _CLEARLY_PREFERRED
    if is_preferred and lead >= _SURE:
        return Verdict(True, predicts, blind.share)
    could_tell = blind._replace(right=blind.pairs).lead() >= _SURE
    return Verdict(False if could_tell or predicts is False else None, predicts, blind.share)


def outlook(answers: int, accuracy: float | None, predicts: bool | None) -> str:
    """How it is going, for someone who is teaching."""
    if not answers:
        return "It has no idea yet what you want. Rank some clips to show it."
    if accuracy is None or predicts is None or (not predicts and answers < _EARLY_ANSWERS):
        return "It is still working out what you want. Go on until you like what it does."
    share = f"it guesses {accuracy:.0%} of your choices ahead, where luck gives 50%."
    if predicts:
        return f"It has the idea: {share} Go on until you like what it does."
    return f"It finds no pattern yet: {share} Judge every set of clips by the same thing."


def in_words(summary: Mapping[str, Any], run: str) -> list[str]:
    """From a summary.json. Nothing, for a run that learned no reward."""
    if "taught" not in summary or not summary["rankings_fitted"]:
        return []
    taught, predicts, run = summary["taught"], summary["predicts_answers"], shlex.quote(run)
    lines = [f"Taught: {TAUGHT_WORDS[taught]}."]
    if (accuracy := summary["held_out_accuracy"]) is not None:
        compared = {True: "better than", False: "about the same as", None: "not clearly above"}
        lines.append(
            f"The model predicts fresh answers at {accuracy:.0%}, {compared[predicts]} chance."
        )
    if (share := summary["preferred_to_earlier"]) is not None:
        lines.append(
            f"Blind, the teacher preferred this policy to earlier ones in {share:.0%} of pairs."
        )
    if summary["teacher_score"] is not None:
        lines.append(f"The teacher's function gives it {summary['teacher_score']:.4g} on average.")
    steps, queries = 2 * summary["env_steps"], 2 * max(10, summary["queries_answered"])
    more = f"rlhf-ray resume {run} --steps {steps} --max-queries {queries}"
    more = f"rlhf-ray teach {run}" if summary.get("open_ended") else more
    if summary["memory_would_help"]:
        lines.append(
            "The answers depend on what happened earlier in an episode. To use that: "
            f"rlhf-ray train --config {run}/config.yaml --set memory=true --labels-from {run}"
        )
    elif taught is False and predicts:
        lines.append(f"The policy hasn't caught up with what the answers ask for. To go on: {more}")
    elif taught is False:
        lines.append(
            "The model found no steady pattern in the answers. Check that they are consistent, and "
            "that what they judge is in the observation (for order or smoothness, train with "
            f"--set memory=true). If so, give it more: {more}"
        )
    return lines
