import pytest

from rlhf_ray import UserError
from rlhf_ray.config.files import read_settings
from rlhf_ray.config.migrations import search_defaults
from rlhf_ray.report.measures import RunResult
from rlhf_ray.tuning.spec import Candidate, Spec
from tests.support import ROOT


@pytest.mark.parametrize("path", sorted((ROOT / "tune_configs").iterdir()), ids=lambda p: p.name)
def test_the_shipped_searches_are_valid(path):
    assert all(config.teacher != "human" for config in Spec(**read_settings(path)).check())


def test_random_draws_are_repeatable_in_range_and_crossed_with_grids():
    spec = Spec(
        arms={"a": {}, "b": {"teacher": "random"}},
        search={
            "n_step": {"range": [1, 3]},
            "learning_rate": {"range": [1e-5, 1e-1], "log": True},
            "hidden_sizes": {"choice": [[8], [8, 8]]},
        },
        samples=50,
    )
    assert spec.draws() == spec.draws()
    configs = [spec.config(spec.candidate(drawn), 0) for drawn in spec.draws()]
    assert len(configs) == spec.candidate_count == 100
    assert {config.n_step for config in configs} == {1, 2, 3}
    assert {config.hidden_sizes for config in configs} == {(8,), (8, 8)}
    assert 30 < sum(config.learning_rate < 1e-3 for config in configs) < 70
    assert sum(config.teacher == "random" for config in configs) == 50


@pytest.mark.parametrize("demos", ["novice", None])
def test_labels_and_updates_are_held_equal(demos):
    search = {"interventions": {"grid": [1, 2, 6, 9]}}
    spec = Spec(
        settings={"demos": demos},
        search=search,
        hold_equal={"queries": 6, "offline_updates": 3_000},
    )
    for config in spec.check():
        phases = sum(count > 0 for count in config.query_counts())
        assert sum(config.query_counts()) == 6
        assert bool(demos) * config.pretrain_updates + phases * config.intervention_updates == 3_000


def test_a_run_that_never_solves_is_worse_than_any_that_does():
    spec = Spec(search={"steps": {"grid": [1_000, 50_000]}})
    short, long = (spec.config(Candidate({"steps": steps}), 0) for steps in (1_000, 50_000))
    never = spec.score(RunResult(ROOT, short, {"steps_to_solve": None}, []))
    assert never > spec.score(RunResult(ROOT, long, {"steps_to_solve": 50_000}, []))


def test_only_the_rerun_on_fresh_seeds_trains_past_the_first_pass():
    spec, candidate = Spec(search={"n_step": {"grid": [1]}}), Candidate({"n_step": 1})
    assert not spec.config(candidate, spec.search_seeds[-1]).confirm_solved
    assert spec.config(candidate, spec.fresh_seeds[0]).confirm_solved
    assert "confirm_solved" not in spec.values(candidate)
    asked = spec.replace(settings={"confirm_solved": True})
    assert asked.config(candidate, spec.search_seeds[0]).confirm_solved


def test_other_objectives_spend_the_whole_budget():
    spec = Spec(search={"n_step": {"grid": [1]}}, objective="final_return")
    assert not spec.check()[0].stop_when_solved


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({}, "nothing to search"),
        ({"serch": {}}, "did you mean 'search'"),
        ({"search": {"nstep": {"grid": [1]}}}, "did you mean 'n_step'"),
        ({"search": {"n_step": {"grid": [1, 0]}}}, "n_step can't be 0"),
        ({"search": {"n_step": "tune.randint(1, 5)"}}, "can't be 'tune.randint"),
        ({"search": {"n_step": {"grid": [1], "choice": [2]}}}, "exactly one"),
        ({"search": {"gamma": {"range": [1, 0]}}}, r"\[low, high\]"),
        ({"search": {"gamma": {"range": [0.5, 1]}}, "algorithm": "grid"}, "needs grid values"),
        ({"search": {"seed": {"grid": [1]}}}, "use seeds"),
        ({"search": {"n_step": {"grid": [1]}}, "seeds": 10**6}, "over 100,000 runs"),
    ],
)
def test_a_bad_search_is_refused_before_it_starts(spec, message):
    with pytest.raises(UserError, match=message):
        Spec(**spec).check()


def test_a_search_from_the_first_release_goes_on_with_the_bonus():
    stored = read_settings(ROOT / "tests/stored/v1-bonus/config.yaml")
    arms = {"plain": {}, "alone": {"preset": "preferences"}}
    new, old = Spec(arms=arms), Spec(arms=arms, defaults=search_defaults(stored))
    assert [config.feedback for config in new.check()[:2]] == ["reward-model"] * 2
    assert [config.feedback for config in old.check()[:2]] == ["bonus", "reward-model"]
    assert old.model_dump() == new.model_dump()
