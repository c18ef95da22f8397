"""The sparse model's mean as a few dense operations, for one step at a time and for ONNX.

Fitting picks its terms afresh at each call, which costs more than a step's arithmetic.
"""

from typing import Any

import torch

from rlhf_ray.envs.spaces import Spaces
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
        place = is_shaped * (1 - is_at_zero) * (vocabulary.center[signals] + place * spread)
        narrowness = torch.where(is_shaped, 1 / (width * spread), 1)
        is_line, is_turn = kinds < Signal.RADIUS, kinds == Signal.TURN

        # Each of these is linear in the inputs. A factor uses some, and has 0 for the others.
        columns = _columns(model.spaces)
        a, b, c, d = (columns[..., each] for each in sources)
        line = ((a - b) * is_line - columns[..., -3, None] * place) * narrowness
        lengths = [each * (~is_line & ~is_turn) for each in (a - b, c - d)]
        turn = is_turn * narrowness
        linear = torch.stack([line, *lengths, a * turn, -b * turn, *lengths, d, c], dim=1)

        time, rises, ending = (weights * (terms[:, 0] == timing) for timing in Timing)
        constants = {
            "linear": linear.flatten(1),
            "narrowness": narrowness.repeat(2),
            "bend": is_shaped / 4,  # with `base`, this leaves a factor that takes no shape as it is
            "base": torch.where(is_shaped, 1 / 4, 1),
            "which": which.T.contiguous(),
            "usual_moves": vocabulary.usual_moves,
            "shares": torch.full((len(vocabulary.usual_moves), 1), 1 / len(vocabulary.usual_moves)),
            "usually": torch.cat([time - rises, rises]),
            "ending": torch.cat([0 * ending, ending]),
        }
        self._arrays, self._count = arrays, len(factors)
        self._constants = {name: arrays.asarray(each) for name, each in constants.items()}
        self._curve_ends = curves.long().bincount(minlength=4).cumsum(0).tolist()[:3]

    def __call__(self, before: Any, after: Any, actions: Any, terminal: Any) -> Any:
        """Takes the parts of `Transitions`."""
        xp, own, change = self._arrays, self._constants, after - before
        moves = abs(change[:, : len(own["usual_moves"])])
        stir = xp.sqrt(moves / (moves + own["usual_moves"]) @ own["shares"])
        inputs = xp.concat([before, after, change, actions, terminal**0, stir], axis=1)
        parts = (inputs @ own["linear"]).reshape(-1, 9, 2 * self._count)
        products = parts[:, 1:5] * parts[:, 5:]
        lengths = xp.sqrt(products[:, 0] + products[:, 1]) * own["narrowness"]
        x = (parts[:, 0] + lengths + products[:, 2] + products[:, 3]).reshape(-1, self._count)
        bent = x / xp.sqrt(own["base"] + own["bend"] * abs(x))
        lines, sizes, bumps = self._curve_ends
        shaped = (
            bent[:, :lines],
            abs(bent[:, lines:sizes]),
            xp.exp(-0.5 * x[:, sizes:bumps] ** 2),
            0.5 + 0.5 * xp.tanh(0.5 * x[:, bumps:]),
        )
        factors = xp.concat(shaped, axis=1)[:, own["which"]]
        terms = (factors[:, 0] * factors[:, 1] * factors[:, 2]).reshape(-1, len(own["ending"]))
        return terms @ own["usually"] + terms @ own["ending"] * terminal[:, 0]


def _columns(spaces: Spaces) -> torch.Tensor:
    """`Vocabulary.columns` as weights on the inputs: inputs x (before, after) x columns."""
    width, actions = spaces.shape[0], spaces.actions.feature_count
    inputs = torch.eye(3 * width + actions + 2)
    before, after, change, taken, one, stir = inputs.split([width] * 3 + [actions, 1, 1], dim=1)
    rows = (torch.cat([each, change, taken, one, 0 * one, stir], dim=1) for each in (before, after))
    return torch.stack(tuple(rows), dim=1)
