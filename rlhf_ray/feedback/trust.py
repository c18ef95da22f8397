"""How far to trust each labeller: the chance that they aren't answering at random."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from scipy.special import expit

from rlhf_ray.feedback.verdict import PairCount

_PRIOR_LOG_ODDS = 1.5
_LEAST_CAREFUL_ACCURACY = 0.7
_TURNS = 3


@dataclass
class Trust:
    """A labeller's answers are scored by a model that was fitted to other people's."""

    # By labeller: all their pairs, when it was last their turn.
    predicted: dict[str, list[float]] = field(default_factory=dict)
    turns_taken: int = 0

    def next_to_check(self, labellers: Iterable[str]) -> set[str]:
        """A third of the team at each fit, so that a fit costs the same for any size of team."""
        team = sorted(set(labellers))
        if len(team) < 2:
            return set()
        self.turns_taken += 1
        turns = min(_TURNS, len(team))
        return set(team[self.turns_taken % turns :: turns])

    def note(self, labeller: str, counts: Iterable[PairCount]) -> None:
        self.predicted[labeller] = list(PairCount.total(counts))

    def by_labeller(self) -> dict[str, float]:
        """From 0 to 1, where the most trusted has 1: a poor model must not silence everyone."""
        counts = {name: PairCount(*count) for name, count in self.predicted.items()}
        chances = {}
        for name, own in counts.items():
            others = PairCount.total(count for other, count in counts.items() if other != name)
            careful = max(_LEAST_CAREFUL_ACCURACY, others.share or 0)
            log_odds = _PRIOR_LOG_ODDS + (own.lead() ** 2 - own.lead(careful) ** 2) / 2
            chances[name] = max(float(expit(log_odds)), 1e-6)
        return {name: chance / max(chances.values()) for name, chance in chances.items()}
