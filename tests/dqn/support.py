import torch

from rlhf_ray.data.replay import Replay
from rlhf_ray.data.steps import Segment
from rlhf_ray.dqn.network import Architecture, QNetwork, seeded
from rlhf_ray.dqn.trainer import Trainer
from tests.support import PLAIN, small


def trainer_for(demonstration, **settings):
    config = small(**settings)
    with seeded(0):
        network = QNetwork(Architecture.of(config, PLAIN))
    replay = Replay(config, PLAIN, torch.device("cpu"))
    replay.add_demonstrations([Segment.of(demonstration, 1)])
    return Trainer(config, network, replay)
