"""The sparse model's mean as a few dense operations, for one step at a time and for ONNX.

Fitting picks its terms afresh at each call, which costs more than a step's arithmetic.
"""

from typing import Any

import torch

from rlhf_ray.rewards.sparse.model import SparseRewardModel
from rlhf_ray.rewards.sparse.terms import Signal, Timing


class FrozenTerms:
    """`arrays` is the module numpy or torch. What it is called with must be that one's."""

    def __init__(self, model: SparseRewardModel, arrays: Any) -> None:
        vocabulary, weights = model.vocabulary, model.members.mean(0) * model.scale
        terms, weights = model.terms[weights != 0], weights[weights != 0]
        factors, which = terms[:, 1:].unique(return_inverse=True)
        signals = factors % len(vocabulary)
        kinds, *sources = vocabulary.recipes[signals].T
        curves, is_at_zero, place, width = vocabulary.shapes[factors // len(vocabulary)].T
        spread, is_shaped = vocabulary.spread[signals], kinds > Signal.ACTION
        place = (1 - is_at_zero) * (vocabulary.center[signals] + place * spread)
        rises = weights * (terms[:, 0] == Timing.PROGRESS)
        constants = {
            "sources": torch.stack(sources),
            "is_length": (kinds >= Signal.RADIUS) & (kinds < Signal.TURN),
            "is_turn": kinds == Signal.TURN,
            "place": place * is_shaped,
            "narrowness": torch.where(is_shaped, 1 / (width * spread), 1),
            "bend": is_shaped.float(),
            "gain": 1 + is_shaped.float(),
            "which": which.T,
            "usual_moves": vocabulary.usual_moves,
            "before": weights * (terms[:, 0] == Timing.TIME) - rises,
            "after": rises,
            "ending": weights * (terms[:, 0] == Timing.ENDING),
        }
        self._arrays = arrays
        self._constants = {name: arrays.asarray(each) for name, each in constants.items()}
        self._curve_ends = curves.long().bincount(minlength=4).cumsum(0).tolist()[:3]

    def __call__(self, before: Any, after: Any, actions: Any, terminal: Any) -> Any:
        """Takes the parts of `Transitions`."""
        xp, own, change, zero = self._arrays, self._constants, after - before, 0 * terminal
        moves = abs(change[:, : len(own["usual_moves"])])
        stir = xp.sqrt((moves / (moves + own["usual_moves"])).sum(1)[:, None] / moves.shape[1])
        rest = (change, actions, zero + 1, zero, stir)
        rows = xp.concat([before, *rest, after, *rest], axis=1)
        sources = rows.reshape(-1, rows.shape[1] // 2)[:, own["sources"]]
        a, b, c, d = (sources[:, each] for each in range(4))
        gap, across = a - b, c - d
        signals = xp.where(own["is_length"], xp.sqrt(gap * gap + across * across), gap)
        signals = xp.where(own["is_turn"], a * d - b * c, signals)
        x = (signals - own["place"]) * own["narrowness"]
        bent = own["gain"] * x / xp.sqrt(1 + own["bend"] * abs(x))
        lines, sizes, bumps = self._curve_ends
        shaped = (
            bent[:, :lines],
            abs(bent[:, lines:sizes]),
            xp.exp(-0.5 * x[:, sizes:bumps] ** 2),
            0.5 + 0.5 * xp.tanh(0.5 * x[:, bumps:]),
        )
        factors = xp.concat(shaped, axis=1)[:, own["which"]]
        terms = (factors[:, 0] * factors[:, 1] * factors[:, 2]).reshape(-1, 2, len(own["after"]))
        paid = terms[:, 0] @ own["before"] + terms[:, 1] @ own["after"]
        return paid + terms[:, 1] @ own["ending"] * terminal[:, 0]
