"""Neural reward ensembles: a network per step (Christiano et al. 2017), or a transformer."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from rlhf_ray.config.feedback import RewardModelSettings
from rlhf_ray.data.steps import Steps, Transitions
from rlhf_ray.dqn.network import (
    flat_gradient,
    flatten_parameters,
    repeatable_convolutions,
)
from rlhf_ray.dqn.optimizers import Adam
from rlhf_ray.dqn.vision import Cameras, NatureCNN
from rlhf_ray.envs.spaces import Spaces
from rlhf_ray.rewards.model import PICTURE_STEPS, RewardModel, chunk_values
from rlhf_ray.rewards.rankings import Rankings, listwise_loss

_MEMBERS = 3
_WIDTH = 64
_RANKINGS_PER_UPDATE = 6
_SAMPLED_STEPS = 32  # of each clip, for each update; its ending is always used besides
_LEARNING_RATE = 2e-3
_WEIGHT_DECAY = 0.1
_STEP_SIZE = 0.05  # log odds per unit of output: a softer score overfits less
_ENDING_SIZE = 30  # an ending happens once, so it may weigh as much as many steps
_CHUNK_VALUES = 2**21
_PICTURE_SPREAD, _FAINTEST = 75, 4  # of 255


class StepNetwork(nn.Sequential):
    """Scores each step on its own."""

    window = 1

    def __init__(self) -> None:
        super().__init__(nn.ReLU(), nn.Linear(_WIDTH, _WIDTH), nn.ReLU(), nn.Linear(_WIDTH, 1))

    def forward(self, steps: Tensor, present: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward(steps).squeeze(-1)


class PreferenceTransformer(nn.Module):
    """Kim et al. (2023), on windows of a clip. Step t scores w_t r_t; the weights average 1."""

    window = 16

    def __init__(self) -> None:
        super().__init__()
        self.positions = nn.Parameter(torch.zeros(self.window, _WIDTH))
        self.causal = nn.TransformerEncoderLayer(
            _WIDTH, 4, _WIDTH, dropout=0, batch_first=True, norm_first=True
        )
        self.head = nn.Linear(_WIDTH, 2 * _WIDTH + 1)

    def parts(self, steps: Tensor) -> tuple[Tensor, ...]:
        """Each step's query, key and reward. They depend on no later step."""
        mask = nn.Transformer.generate_square_subsequent_mask(self.window, steps.device)
        encoded = self.causal(steps + self.positions, mask, is_causal=True)
        return self.head(encoded).split([_WIDTH, _WIDTH, 1], dim=-1)

    def forward(self, steps: Tensor, present: Tensor) -> Tensor:
        queries, keys, rewards = self.parts(steps)
        affinity = (queries @ keys.mT / math.sqrt(_WIDTH)).masked_fill(~present[:, None], -math.inf)
        weights = (affinity.softmax(-1) * present[..., None]).sum(1)
        return weights * rewards.squeeze(-1)


class _Member(nn.Module):
    def __init__(self, spaces: Spaces, scorer: StepNetwork | PreferenceTransformer) -> None:
        super().__init__()
        self.cnn = NatureCNN(spaces.shape) if spaces.is_image else None
        self.cameras = Cameras(spaces.cameras, spaces.shape[0]) if spaces.cameras else None
        eyes = self.cnn or self.cameras
        seen = (eyes.width if eyes else 0) + 2 * len(spaces.number_columns)
        self.embed, self.scorer = nn.Linear(seen + spaces.actions.feature_count + 1, _WIDTH), scorer

    def forward(self, numbers: Tensor, steps: Transitions, present: Tensor) -> Tensor:
        pictures = [eyes(steps.next_observations) for eyes in (self.cnn, self.cameras) if eyes]
        inputs = torch.cat([*pictures, numbers, steps.actions, steps.terminal], 1)
        scores = self.scorer(self.embed(inputs).unflatten(0, present.shape), present)
        sizes = _STEP_SIZE * (1 + _ENDING_SIZE * steps.terminal.view(present.shape))
        return scores * sizes * present


class NeuralRewardModel(RewardModel):
    """Each member is fitted to its own bootstrap sample of the rankings, and then normalised."""

    member_sizes: Tensor
    usual_picture: Tensor
    picture_gain: Tensor

    def __init__(self, settings: RewardModelSettings, spaces: Spaces) -> None:
        super().__init__(settings, spaces)
        scorer = PreferenceTransformer if settings.reward_model == "transformer" else StepNetwork
        self._window = scorer.window
        self.members = nn.ModuleList(_Member(spaces, scorer()) for _ in range(_MEMBERS))
        self.register_buffer("member_sizes", torch.ones(_MEMBERS, 1))
        if spaces.has_pictures:
            self.register_buffer("usual_picture", torch.zeros(spaces.shape))
            self.register_buffer("picture_gain", torch.ones(()))

    def calibrate(self, clips: Steps) -> None:
        """Unless pictures are centred, small things in them are lost in the offset it learns."""
        super().calibrate(clips)
        if self.spaces.has_pictures:
            some = clips.positions[:: 1 + len(clips.positions) // PICTURE_STEPS]
            pictures = clips.at(some).next_observations.float()
            self.usual_picture.copy_(pictures.mean(0))
            differences = (pictures - self.usual_picture).flatten(1)
            differences[:, self.spaces.number_columns] = 0
            self.picture_gain.copy_(_PICTURE_SPREAD / differences.std().clamp(min=_FAINTEST))

    @torch.no_grad()
    def normalise(self, clips: Steps, as_guide: bool = False) -> None:
        sizes = self.step_scores(clips).abs().mean(1, keepdim=True)
        self.member_sizes.copy_(sizes.clamp(min=1e-12))
        super().normalise(clips, as_guide)

    def _balanced(self, scores: Tensor) -> Tensor:
        return scores / self.member_sizes

    def step_scores(self, clips: Steps) -> Tensor:
        windows, present, _ = self._windows(clips.positions, clips.lengths)
        window_values = self._window * max(_WIDTH * 8, math.prod(self.spaces.shape))
        chunk = max(1, chunk_values(_CHUNK_VALUES, windows.device) // window_values)
        parts = []
        for some, there in zip(windows.split(chunk), present.split(chunk), strict=True):
            inputs = self._inputs(clips, some)
            parts.append(torch.stack([member(*inputs, there) for member in self.members]))
        return torch.cat(parts, dim=1)[:, present]

    def _windows(self, rows: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Cut runs of rows into windows: their rows, which are real, and each run's count."""
        counts = (lengths + self._window - 1) // self._window
        run = torch.repeat_interleave(counts)
        number = torch.arange(len(run), device=rows.device) - (counts.cumsum(0) - counts)[run]
        steps = number[:, None] * self._window + torch.arange(self._window, device=rows.device)
        last = lengths[run, None] - 1
        starts = (lengths.cumsum(0) - lengths)[run, None]
        return rows[starts + steps.minimum(last)], steps <= last, counts

    def _scores_alone(self, steps: Transitions) -> Tensor:
        inputs, present = self._prepared(steps), torch.ones_like(steps.terminal)
        return torch.cat([member(*inputs, present) for member in self.members], dim=1).T

    def _inputs(self, clips: Steps, windows: Tensor) -> tuple[Tensor, Transitions]:
        return self._prepared(clips.at(windows.flatten()))

    def _prepared(self, steps: Transitions) -> tuple[Tensor, Transitions]:
        """The numbers, and the steps with their pictures as the CNNs take them."""
        numbers = steps.terminal[:, :0] if self.spaces.is_image else self._scaled_numbers(steps)
        if not self.spaces.has_pictures:
            return numbers, steps
        pictures = (steps.next_observations - self.usual_picture) * self.picture_gain
        return numbers, steps._replace(next_observations=pictures)

    def _scaled_numbers(self, steps: Transitions) -> Tensor:
        # Wide scaling of the state keeps the network smooth in it.
        state = (self.numbers(steps.next_observations) - self.center) / (3 * self.spread)
        return torch.cat([state, self.changes(steps)], dim=1).clamp(-10, 10)

    @repeatable_convolutions()
    def fit(self, rankings: Rankings, rng: np.random.Generator) -> None:
        clips, count = rankings.clips, len(rankings.ranks)
        windows, present, counts = self._windows(clips.positions, clips.lengths)
        firsts, sampled = counts.cumsum(0) - counts, _SAMPLED_STEPS // self._window
        shape = (self.settings.reward_updates, _RANKINGS_PER_UPDATE)
        strata = torch.arange(sampled, device=counts.device)
        for member in self.members:
            parameters = list(member.parameters())
            optimizer = Adam(flatten_parameters(member), _LEARNING_RATE, _WEIGHT_DECAY)
            bootstrap = rng.integers(count, size=count)
            batches = torch.from_numpy(rng.choice(bootstrap, shape)).to(counts.device)
            jitters = torch.from_numpy(rng.random((*shape, 1, sampled))).to(counts.device)
            for batch, jitter in zip(batches, jitters, strict=True):
                # A clip's score, estimated from its last window and an even sample of the others.
                numbers = rankings.clip_numbers[batch]
                others = counts[numbers, None] - 1
                picks = torch.cat([((strata + jitter) / sampled * others).long(), others], dim=-1)
                picks = (picks + firsts[numbers, None]).flatten()
                scores = member(*self._inputs(clips, windows[picks]), present[picks])
                scores = scores.sum(-1).view(*numbers.shape, -1)
                totals = scores[..., :-1].mean(-1) * others.squeeze(-1) + scores[..., -1]
                losses = listwise_loss(totals, rankings.ranks[batch], self.settings.label_noise)
                optimizer.step(flat_gradient((losses * rankings.weights[batch]).mean(), parameters))
