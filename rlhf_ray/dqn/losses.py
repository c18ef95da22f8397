"""Targets and losses. Q-values are transitions x heads x choices, and so are the actions' shares.

Q(s, a) is the mean over the heads, so the max over actions is the mean of each head's max.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

# Imitation reads Q / this as logits, so that the gaps it asks for stay small beside the values.
IMITATION_TEMPERATURE = 0.1
# The most that advantage learning takes off a target, in scaled reward.
MAX_GAP_PENALTY = 1.0
LARGE_MARGIN = 0.8


def chosen(q: Tensor, actions: Tensor) -> Tensor:
    return (q * actions).sum(dim=(1, 2))


def best(q: Tensor) -> Tensor:
    return q.amax(dim=2).mean(dim=1)


def td_targets(returns: Tensor, discounts: Tensor, target_q: Tensor, picking_q: Tensor) -> Tensor:
    """y = G + d * Q_target(s', argmax_a Q_picking(s', a)), where d = gamma^n, or 0 at a terminal.

    Double DQN picks with the online network; plain DQN, with the target network.
    """
    picks = picking_q.argmax(dim=2, keepdim=True)
    return returns + discounts * target_q.gather(2, picks).mean(dim=(1, 2))


def action_gaps(target_q: Tensor, actions: Tensor) -> Tensor:
    """min(max_b Q(s, b) - Q(s, a), MAX_GAP_PENALTY): advantage learning subtracts a share of it."""
    return (best(target_q) - chosen(target_q, actions)).clamp(max=MAX_GAP_PENALTY)


def td_loss(q: Tensor, actions: Tensor, targets: Tensor) -> Tensor:
    """The mean Huber loss of Q(s, a) - y."""
    return F.huber_loss(chosen(q, actions), targets)


def conservative_penalty(q: Tensor, actions: Tensor) -> Tensor:
    """CQL (Kumar et al. 2020), per row and head by head: log sum_b exp Q(s, b) - Q(s, a)."""
    return -chosen(q.log_softmax(dim=2), actions)


def imitation_penalty(q: Tensor, actions: Tensor) -> Tensor:
    """Per row: -log softmax(Q(s, .) / temperature)[a]."""
    return conservative_penalty(q / IMITATION_TEMPERATURE, actions)


def margin_penalty(q: Tensor, actions: Tensor) -> Tensor:
    """DQfD (Hester et al. 2018), per row: max_b [Q(s, b) + margin if b != a] - Q(s, a)."""
    margins = LARGE_MARGIN * (1 - q.shape[1] * actions)
    return best(q + margins) - chosen(q, actions)


def offline_penalty(kind: str, q: Tensor, actions: Tensor, demonstrated: Tensor) -> Tensor:
    """The mean extra term. Only demonstrations are imitated; CQL applies to all offline data."""
    if kind == "cql":
        return conservative_penalty(q, actions).mean()
    penalty = margin_penalty if kind == "margin" else imitation_penalty
    return torch.where(demonstrated, penalty(q, actions), 0).mean()
