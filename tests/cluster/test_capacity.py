import pytest
import yaml

from rlhf_ray import UserError
from rlhf_ray.cluster.capacity import HEAD, Capacity, Demand, Node
from rlhf_ray.tuning.plan import Plan
from tests.support import ROOT, small

LAUNCHER = yaml.safe_load((ROOT / "cluster.yaml").read_text())


def launched(*workers, **changes):
    """8 nodes of 16 CPUs, and 2 of 4 CPUs and a GPU."""
    return Capacity.of([{HEAD: 1}, *workers], LAUNCHER | changes)


@pytest.mark.parametrize(
    ("max_workers", "largest", "too_large"),
    [
        (10, Demand(136, 2), Demand(137, 2)),
        (10, Demand(0, 2), Demand(0, 3)),
        (10, Demand(0, 2, 0.6), Demand(0, 3, 0.6)),
        (10, Demand(0, 20, 0.1), Demand(0, 21, 0.1)),
        (3, Demand(48), Demand(49)),
        (3, Demand(36, 1), Demand(37, 1)),
        (3, Demand(24, 2), Demand(25, 2)),
        (1, Demand(0, 1), Demand(0, 2)),
    ],
)
def test_what_fits_follows_from_shapes_and_both_limits(max_workers, largest, too_large):
    capacity = launched(max_workers=max_workers)
    assert capacity.fits(largest)
    assert not capacity.fits(too_large)


def test_the_autoscaler_s_live_workers_count_once_and_other_nodes_on_top():
    assert launched({"CPU": 16}, {"CPU": 4, "GPU": 1}).cpus == 136
    assert launched({"CPU": 16}, {"CPU": 2}).cpus == 138


def test_a_node_type_with_no_limit_has_the_overall_one_unless_it_is_the_head_s():
    types = {"head": {"resources": {"CPU": 64}}, "other": {"resources": {"CPU": 2}}}
    assert launched(available_node_types=types).cpus == 20


def test_a_cluster_that_may_not_grow_is_its_head():
    assert not launched(max_workers=0).can_have_several_nodes
    assert launched(max_workers=1).can_have_several_nodes


@pytest.mark.parametrize(
    ("capacity", "settings", "at_once", "bundles"),
    [
        (launched(), {"num_env_runners": 1}, 68, [{"CPU": 1}, {"CPU": 1}]),
        # A trial's core must be on its card's node.
        (launched(), {"device": "auto"}, 8, [{"CPU": 1, "GPU": 0.25}]),
        (launched(), {"device": "cuda", "gpus_per_learner": 0.4}, 4, [{"CPU": 1, "GPU": 0.4}]),
        (Capacity([Node(8, 1)]), {"device": "auto"}, 8, [{"CPU": 1, "GPU": 0.125}]),
        (Capacity([Node(8)]), {"device": "auto"}, 8, [{"CPU": 1}]),
    ],
)
def test_a_search_plans_for_the_grown_cluster(capacity, settings, at_once, bundles):
    plan = Plan.fit([small(**settings)], capacity)
    assert (plan.at_once, plan.bundles) == (at_once, bundles)


def test_a_trial_that_can_never_fit_is_refused():
    with pytest.raises(UserError, match=r"needs 137 CPUs, and .* grows to at most 136 CPUs"):
        Plan.fit([small(num_env_runners=136)], launched())
