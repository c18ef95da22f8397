import pytest

from rlhf_ray import Config, UserError
from rlhf_ray.config.files import format_settings, parse_assignments, read_settings


def test_schedules():
    assert Config(intervention_steps=[30, 10]).schedule() == [10, 30]
    even = Config(first_intervention=5, interventions=4, intervention_gap=10)
    assert even.schedule() == [5, 15, 25, 35]
    assert even.replace(intervention_gap_growth=2).schedule() == [5, 15, 35, 75]
    assert even.replace(feedback="none").schedule() == []


@pytest.mark.parametrize("budget", [0, 1, 3, 30, 101])
@pytest.mark.parametrize("steps", [2_000, 100_000])
def test_the_query_budget_is_spent_exactly_and_within_the_steps(budget, steps):
    config = Config(preset="preferences", max_queries=budget, steps=steps)
    counts = config.query_counts()
    assert sum(counts) + config.last_query_count() == budget
    assert max(counts) - min(counts) <= 1
    assert config.schedule()[-1] < steps


def test_a_fixed_schedule_does_not_move_with_the_budget():
    fixed = Config(preset="preferences").with_fixed_schedule()
    assert fixed.replace(steps=10**6).schedule() == fixed.schedule()


def test_the_ranked_preset_holds_the_published_settings():
    config = Config(preset="budrys-ranked")
    assert config.schedule() == [25_000, 50_000, 75_000]
    assert config.clip_epsilons() == [0.05, 0.1, 0.2, 0.3, 0.5]
    assert [config.epsilon(t) for t in (0, 350_000, 10**6)] == pytest.approx([0.7, 0.4, 0.1])
    assert (config.pretrain_updates, config.intervention_updates) == (2_000_000, 1_000_000)
    assert (config.optimizer, config.learning_rate, config.batch_size) == ("rmsprop", 2.5e-4, 32)
    assert not (config.double or config.dueling or config.stop_when_solved or config.offline_share)
    assert Config(preset="budrys-online").epsilon(500_000) == pytest.approx(0.55)


def test_yaml_round_trips(tmp_path):
    config = Config(preset="budrys-ranked", instructions="1e5", env_kwargs={"a": "no", "b": 1e-9})
    (tmp_path / "config.yaml").write_text(config.to_yaml())
    assert Config(**read_settings(tmp_path / "config.yaml")).model_dump() == config.model_dump()


def test_numbers_as_people_type_them(tmp_path):
    path = tmp_path / "config.yaml"
    path.write_bytes(b"\xef\xbb\xbfsteps: 1e5\r\nbuffer_size: 100_000\r\nlearning_rate: 2.5e-4\r\n")
    config = Config(**read_settings(path) | parse_assignments(["demo-steps=2E3", "seed=010"]))
    assert (config.steps, config.buffer_size, config.learning_rate) == (100_000, 100_000, 2.5e-4)
    assert Config(**parse_assignments(["wait_timeout=None"])).wait_timeout is None
    assert (config.demo_steps, config.seed) == (2_000, 10)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"lerning_rate": 1}, "did you mean 'learning_rate'"),
        ({"gamma": 2}, "gamma can't be 2"),
        ({"steps": 1.5}, "steps can't be 1.5"),
        ({"learning_rate": float("nan")}, "finite"),
        ({"preset": "fast"}, "choose from .*budrys-online"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(UserError, match=message):
        Config(**settings)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("steps: 1\nseed: [", "line 2"),
        ("steps: 1\nsteps: 2", "line 2: steps is set twice"),
        ("env_kwargs: &loop {a: *loop}", "over 100,000 values"),
        ("- steps", "setting: value"),
        ("env: !!python/object/apply:os.getcwd []", "line 1"),
    ],
)
def test_bad_files_are_named(tmp_path, text, message):
    (tmp_path / "config.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        read_settings(tmp_path / "config.yaml")


def test_settings_are_written_a_line_each():
    assert format_settings({"seed": 1, "n_step": 2}) == "seed: 1\nn_step: 2\n"
    assert format_settings({"seed": 1, "hidden_sizes": [8]}) == "seed: 1\nhidden_sizes: [8]\n"
