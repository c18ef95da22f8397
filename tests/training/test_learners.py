from types import SimpleNamespace

from rlhf_ray.training.learners import Learners
from tests.support import PLAIN


def test_a_lone_env_s_episodes_reach_every_learner_whole():
    received = [[], []]

    class Pair(Learners):
        def _run(self, call, learners):
            _, (shard, _), _ = call.args
            received[learners[0]].extend((segment.seed, segment.start) for segment in shard)
            return [len(received[learners[0]])]

    learners = Pair(2, PLAIN)
    for seed, start in [(0, 0), (0, 5), (1, 0), (1, 5), (2, 0)]:
        learners.add_online([SimpleNamespace(stream=0, seed=seed, start=start)], 0)
    assert received == [[(0, 0), (0, 5), (2, 0)], [(1, 0), (1, 5)]]
