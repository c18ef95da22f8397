"""Targets and losses. Q-values have one row per transition and one column per action."""

import torch
from torch import Tensor
from torch.nn import functional as F

# Imitation reads Q / this as logits, so that the gaps it asks for stay small beside the values.
IMITATION_TEMPERATURE = 0.1
# The most that advantage learning takes off a target, in scaled reward.
MAX_GAP_PENALTY = 1.0
LARGE_MARGIN = 0.8


def chosen(q: Tensor, actions: Tensor) -> Tensor:
    return q.gather(1, actions[:, None]).squeeze(1)


def td_targets(returns: Tensor, discounts: Tensor, target_q: Tensor, picking_q: Tensor) -> Tensor:
    """y = G + d * Q_target(s', argmax_a Q_picking(s', a)), where d = gamma^n, or 0 at a terminal.

    Double DQN picks with the online network; plain DQN, with the target network.
    """
    return returns + discounts * chosen(target_q, picking_q.argmax(dim=1))


def action_gaps(target_q: Tensor, actions: Tensor) -> Tensor:
    """min(max_b Q(s, b) - Q(s, a), MAX_GAP_PENALTY): advantage learning subtracts a share of it."""
    return (target_q.amax(dim=1) - chosen(target_q, actions)).clamp(max=MAX_GAP_PENALTY)


def td_loss(q: Tensor, actions: Tensor, targets: Tensor) -> Tensor:
    """The mean Huber loss of Q(s, a) - y."""
    return F.huber_loss(chosen(q, actions), targets)


def conservative_penalty(q: Tensor, actions: Tensor) -> Tensor:
    """CQL (Kumar et al. 2020), per row: log sum_b exp Q(s, b) - Q(s, a)."""
    return F.cross_entropy(q, actions, reduction="none")


def imitation_penalty(q: Tensor, actions: Tensor) -> Tensor:
    """Per row: -log softmax(Q(s, .) / temperature)[a]."""
    return conservative_penalty(q / IMITATION_TEMPERATURE, actions)


def margin_penalty(q: Tensor, actions: Tensor) -> Tensor:
    """DQfD (Hester et al. 2018), per row: max_b [Q(s, b) + margin if b != a] - Q(s, a)."""
    margins = torch.full_like(q, LARGE_MARGIN).scatter(1, actions[:, None], 0)
    return (q + margins).amax(dim=1) - chosen(q, actions)


def offline_penalty(kind: str, q: Tensor, actions: Tensor, demonstrated: Tensor) -> Tensor:
    """The mean extra term. Only demonstrations are imitated; CQL applies to all offline data."""
    if kind == "cql":
        return conservative_penalty(q, actions).mean()
    penalty = margin_penalty if kind == "margin" else imitation_penalty
    return torch.where(demonstrated, penalty(q, actions), 0).mean()
