"""How far to trust each labeller: the chance that they aren't answering at random."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from scipy.special import expit

from rlhf_ray.feedback.verdict import PairCount

_PRIOR_LOG_ODDS = 1.0
GROUPS = 3


@dataclass
class Trust:
    """The team is in three groups, and a model of each group's answers predicts the others'.

    A labeller is judged by the model that does best, so a careless group counts against nobody.
    """

    # By labeller, then by the number of the group that predicted them.
    predicted: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    turns_taken: int = 0

    def next_group(self, labellers: Iterable[str]) -> set[str]:
        """One at each fit, so that a fit costs the same for any size of team."""
        team = sorted(set(labellers))
        if len(team) < GROUPS:  # of two who disagree, either may be the careless one
            return set()
        self.turns_taken += 1
        return set(team[self.turns_taken % GROUPS :: GROUPS])

    def note(self, labeller: str, counts: Iterable[PairCount]) -> None:
        """How that group's model did on someone else's answers."""
        by_group = self.predicted.setdefault(labeller, {})
        by_group[str(self.turns_taken % GROUPS)] = list(PairCount.total(counts))

    def by_labeller(self) -> dict[str, float]:
        """From 0 to 1, where the most trusted has 1: a poor model must not silence everyone."""
        best = {
            name: max((PairCount(*count) for count in by_group.values()), key=PairCount.lead)
            for name, by_group in self.predicted.items()
        }
        chances = {}
        for name, own in best.items():
            others = PairCount.total(count for other, count in best.items() if other != name)
            careful = max(0.5, others.share or 0)
            log_odds = _PRIOR_LOG_ODDS + (own.lead() ** 2 - own.lead(careful) ** 2) / 2
            chances[name] = max(float(expit(log_odds)), 1e-6)
        return {name: chance / max(chances.values()) for name, chance in chances.items()}
