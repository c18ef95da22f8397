"""A large vocabulary of simple terms, of which a wish is taken to need a few.

A *signal* is a number worked out from a step, such as the distance between two points. A *factor*
is a shape of one signal, such as "about this much". A *term* is a product of up to three factors.
"""

from enum import IntEnum
from itertools import combinations

import numpy as np
import torch
from torch import Tensor, nn

from rlhf_ray.data.steps import Transitions
from rlhf_ray.envs.spaces import Spaces

FACTORS_PER_TERM = 3


class Signal(IntEnum):
    """Neighbouring numbers are tried as the coordinates of a point."""

    ONE = 0
    ACTION = 1
    VALUE = 2  # an observed number
    GAP = 3  # one less another
    RADIUS = 4  # of a point
    DISTANCE = 5  # between two points
    MOVE = 6  # how far a number or a point moved
    STIR = 7  # how much everything moved: 0 at rest, and near 1 in a jolt
    TURN = 8  # the area that a point swept about the origin


class Timing(IntEnum):
    TIME = 0  # paid at each step
    PROGRESS = 1  # its rise over the step is paid
    ENDING = 2  # paid where the episode terminates


_LINE, _SIZE, _BUMP, _STEP = range(4)
# Curve, place, width and prior share. Place and width are in standard deviations about the mean.
# No place means 0, which usually means something: at rest, upright, on target.
_SHAPES = [
    (_LINE, 0.0, 3.0, 0.15),
    (_LINE, None, 3.0, 0.1),  # alone it says much the same, but not in a product
    (_SIZE, None, 3.0, 0.15),
    *((_BUMP, None, width, 0.05) for width in (0.5, 1.2)),
    *((_BUMP, place, 0.5, 0.02) for place in (-1.8, -1.2, -0.6, 0.0, 0.6, 1.2, 1.8)),
    *((_BUMP, place, 1.2, 0.04) for place in (-1.0, 0.0, 1.0)),
    *(
        (_STEP, place, width, 0.025)
        for place in (-1.2, -0.5, 0.0, 0.5, 1.2)
        for width in (-0.2, 0.2)
    ),
]
SHAPE_SHARES = np.array([shape[3] for shape in _SHAPES]) / sum(shape[3] for shape in _SHAPES)
SIMPLE_SHAPE_SHARES = np.array([0.3, 0.0, 0.7] + [0.0] * (len(_SHAPES) - 3))
# Not its size, by which coming to rest would be no better than never ending.
STIR_SHAPE_SHARES = np.array([0.6, 0.0, 0.0, 0.2, 0.2] + [0.0] * (len(_SHAPES) - 5))
# A step's is the step that goes the other way, and any other shape's is itself.
OPPOSITE_SHAPES = np.array(
    [
        _SHAPES.index((curve, place, -width if curve == _STEP else width, share))
        for curve, place, width, share in _SHAPES
    ]
)
TELLING_SHAPES = np.array([0, 4, 13])  # enough to tell whether a signal deserves the rest


def _recipes(width: int, actions: int) -> list[tuple[int, ...]]:
    """Each signal's kind, and the four rows of `columns` that it is made of."""
    one = 2 * width + actions
    zero, numbers, points = one + 1, range(width), range(width - 1)
    return [
        (Signal.ONE, one, zero, zero, zero),
        *((Signal.ACTION, 2 * width + i, zero, zero, zero) for i in range(actions)),
        *((Signal.VALUE, i, zero, zero, zero) for i in numbers),
        *((Signal.GAP, i, j, zero, zero) for i, j in combinations(numbers, 2)),
        *((Signal.RADIUS, i, zero, i + 1, zero) for i in points),
        *((Signal.DISTANCE, i, j, i + 1, j + 1) for i, j in combinations(points, 2) if j > i + 1),
        *((Signal.MOVE, width + i, zero, zero, zero) for i in numbers),
        *((Signal.MOVE, width + i, zero, width + i + 1, zero) for i in points),
        (Signal.STIR, zero + 1, zero, zero, zero),
        *((Signal.TURN, i, i + 1, width + i, width + i + 1) for i in points),
    ]


class Vocabulary(nn.Module):
    """Factor f is shape f // signals of signal f % signals, so factor 0 is the constant 1."""

    recipes: Tensor
    shapes: Tensor
    center: Tensor
    spread: Tensor
    usual_moves: Tensor

    def __init__(self, spaces: Spaces) -> None:
        super().__init__()
        recipes = torch.tensor(_recipes(spaces.shape[0], spaces.actions.feature_count))
        self.register_buffer("usual_moves", torch.ones(spaces.observed_shape[0]))
        shapes = [(curve, place is None, place or 0, size) for curve, place, size, _ in _SHAPES]
        self.kinds = recipes[:, 0].numpy()
        width, observed = spaces.shape[0], spaces.observed_shape[0]
        rows = recipes[:, 1:].numpy()
        numbers = np.where(rows < 2 * width, rows % width, 0).max(1)
        # With memory, the last action and then the running extremes follow the observed numbers.
        self.is_remembered = numbers >= observed
        self.is_extreme = (numbers >= observed + spaces.actions.count) & (
            self.kinds == Signal.VALUE
        )
        self.register_buffer("recipes", recipes, persistent=False)
        self.register_buffer("shapes", torch.tensor(shapes), persistent=False)
        self.register_buffer("center", torch.zeros(len(recipes)))
        self.register_buffer("spread", torch.ones(len(recipes)))

    def __len__(self) -> int:
        return len(self.kinds)

    def columns(self, steps: Transitions, *, after: bool) -> Tensor:
        """What signals are made of, a row each: the state, its change, the action, 1, 0, stir."""
        state = steps.next_observations if after else steps.observations
        change, one = steps.next_observations - steps.observations, torch.ones_like(steps.terminal)
        moves = change[:, : len(self.usual_moves)].abs()
        stir = (moves / (moves + self.usual_moves)).mean(1, keepdim=True).sqrt()
        return torch.cat([each.T for each in (state, change, steps.actions, one, 0 * one, stir)])

    def calibrate_moves(self, steps: Transitions) -> None:
        """Before `columns`, which `calibrate` needs."""
        moves = (steps.next_observations - steps.observations)[:, : len(self.usual_moves)].abs()
        self.usual_moves.copy_(moves.mean(0).clamp(min=1e-12))

    def calibrate(self, rows: Tensor) -> None:
        for part in torch.arange(len(self), device=rows.device).split(256):
            values = self._signals(rows, part)
            center = values.mean(1)
            spread = (values - center[:, None]).square_().mean(1).sqrt()
            # A flag is on a good scale already, however seldom it is set.
            is_flag = (values * (1 - values)).abs_().amax(1) == 0
            spread = torch.where(spread > 1e-5 * center.abs(), spread, center.abs())
            self.center[part], self.spread[part] = center, torch.where(is_flag, 0.5, spread)

    def _signals(self, rows: Tensor, signals: Tensor) -> Tensor:
        """`signals` are in rising order, so each formula has a slice."""
        recipes = self.recipes[signals]
        firsts = recipes.new_tensor([Signal.RADIUS, Signal.TURN])
        lengths, turns = torch.searchsorted(recipes[:, 0].contiguous(), firsts).tolist()
        _, a, b, c, d = recipes.T
        values = rows[a] - rows[b]
        across = rows[c[lengths:turns]] - rows[d[lengths:turns]]
        values[lengths:turns].square_().addcmul_(across, across).sqrt_()
        values[turns:] = rows[a[turns:]] * rows[d[turns:]] - rows[b[turns:]] * rows[c[turns:]]
        return values

    def factors(self, rows: Tensor, factors: Tensor) -> Tensor:
        """A row for each of `factors`, which are in rising order, and a column for each step."""
        signals = factors % len(self)
        curve, is_at_zero, place, width = self.shapes[factors // len(self)].T
        place = (1 - is_at_zero) * (self.center[signals] + place * self.spread[signals])
        distinct, which = signals.unique(return_inverse=True)
        values = self._signals(rows, distinct).index_select(0, which)
        counts = curve.long().bincount(minlength=4).tolist()
        plain = int((self.recipes[signals, 0] <= Signal.ACTION).sum())  # these take no shape
        values[plain:].sub_(place[plain:, None]).div_((width * self.spread[signals])[plain:, None])
        lines, sizes, bumps, steps = values.split(counts)
        sizes.abs_()
        for each in (lines[plain:], sizes):  # bent, so that one wild step can't swamp a clip
            each.mul_(each.abs().add_(1).rsqrt_()).mul_(2)
        # Clamped, because exp is very slow where it underflows.
        bumps.square_().clamp_(max=40).mul_(-0.5).exp_()
        steps.clamp_(-20, 20).sigmoid_()
        return values

    def products(self, rows: Tensor, factors: Tensor) -> Tensor:
        """A row for each row of `factors`."""
        distinct, which = factors.unique(return_inverse=True)
        values = self.factors(rows, distinct)
        product = values.index_select(0, which[:, 0])
        for column in which.T[1:]:
            product *= values.index_select(0, column)
        return product
