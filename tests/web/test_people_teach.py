"""People's rankings, from a real browser to the learner's rewards."""

from contextlib import closing

import numpy as np

import rlhf_ray
from rlhf_ray.dqn.network import Architecture, QNetwork, get_weights, seeded
from rlhf_ray.dqn.policy import Policy
from rlhf_ray.envs.build import Env
from rlhf_ray.feedback.store import Store
from rlhf_ray.web.teacher import open_page
from tests.browser import launch_browser, open_link, submit_ranking, wait_until_playing
from tests.support import (
    TAUGHT_RETURN,
    algorithm_for,
    column,
    config_file,
    learner_of,
    running,
    small,
    train_until,
    true_return,
    wait_for,
)
from tests.web.support import best_first, is_showing_a_query, printed_link


def test_a_ranking_in_the_browser_changes_the_learner_s_rewards_by_exactly_the_bonuses(
    ray_cluster, tmp_path
):
    config = small(
        env="LunarLander-v3", teacher="human", bonus=100, intervention_steps=[256], steps=5_000
    )
    run = rlhf_ray.Run.create(config, tmp_path / "run")
    with (
        open_page(run, rlhf_ray.PageOptions()) as people,
        algorithm_for(config, teacher=people) as algorithm,
        launch_browser() as browser,
    ):
        people.announce()
        train_until(algorithm, lambda result: result["phase"] == "waiting")
        page = open_link(browser, people.link)
        wait_until_playing(page, clips=5)
        assert algorithm.train()["phase"] == "waiting"
        submit_ranking(page, "31524")
        with closing(Store(run.feedback_path)) as store:  # on disk once acknowledged
            (answer,), (query,) = store.answers(), store.queries()
        train_until(algorithm, lambda result: result["phase"] == "online")
        table = learner_of(algorithm).replay.offline

    expected = [clip.rewards.copy() for clip in query.clips]
    assert (column(table, "env_rewards") == np.concatenate(expected)).all()
    for shown_as, bonus in zip((3, 1, 5, 2, 4), (100, 50, 0, -50, -100), strict=True):
        expected[answer.display_order[shown_as - 1]][-1] += bonus
    learned_from = table.batch(table.rows_since(0), n_step=1, gamma=1, env_weight=1).returns
    assert (learned_from.numpy() == np.concatenate(expected)).all()


def test_three_scripted_labellers_teach_a_task_that_has_no_reward(tmp_path):
    settings = config_file(
        tmp_path,
        preset="preferences",
        teacher="human",
        env_kwargs={"pays": "none"},
        intervention_steps=[256, 1_024, 1_536],
        max_queries=10,
        query_selection="recent",  # on the most disputed clips, a good model is near chance
        steps=4_000,
    )
    run, log = rlhf_ray.Run(tmp_path / "run"), tmp_path / "log"
    with (
        running(log, "train", "--config", settings, "--out", run.path) as process,
        launch_browser() as browser,
    ):
        link = printed_link(log, process, "Labelling page")
        with closing(Store(run.feedback_path)) as store:
            pages = [open_link(browser, link) for _ in range(3)]
            # Scripts answer so fast that two could take a batch before the third looks.
            wait_for(lambda: all(map(is_showing_a_query, pages)))
            while len(store.answers()) < 10:
                page = wait_for(lambda: next((p for p in pages if is_showing_a_query(p)), None))
                wait_until_playing(page, clips=5)
                submit_ranking(page, best_first(page, store))
                pages.append(pages.pop(pages.index(page)))
            labellers = {answer.labeller for answer in store.answers()}
        assert process.wait(120) == 0, log.read_text()

    assert len(labellers) == 3
    assert "Waiting for rankings" in log.read_text()
    assert (run.summary["queries_answered"], run.summary["env_steps"]) == (10, 4_000)
    assert run.summary["held_out_accuracy"] > 0.7  # of some 50 pairs, where chance gets 0.5 ± 0.1
    assert run.summary["labeller_seconds"] > 0
    assert true_return(rlhf_ray.load_policy(run)) > TAUGHT_RETURN


def test_no_untrained_network_reaches_the_return_that_counts_as_taught():
    spaces, returns = Env(small()).spaces, []
    architecture = Architecture.of(small(), spaces)
    for seed in range(60):
        with seeded(seed):
            returns.append(
                true_return(Policy(spaces, architecture, get_weights(QNetwork(architecture))))
            )
    assert max(returns) < TAUGHT_RETURN
