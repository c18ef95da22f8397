"""Learning from rankings alone: teachers, extensions, controls and two tasks of our own.

    python -m benchmarks.preferences

It also prints `imitation`'s row, once benchmarks/peers/imitation_lander.py has been run.
"""

import json
from contextlib import closing
from typing import Any

import numpy as np

from benchmarks.harness import CACHE, markdown, run_all
from rlhf_ray import Config, load_policy
from rlhf_ray.envs.build import Env
from rlhf_ray.envs.lockstep import EnvPool, Greedy, GreedyEpisodes, evaluation_seeds
from rlhf_ray.report.measures import RunResult
from rlhf_ray.report.statistics import summarise
from rlhf_ray.report.tables import TextTable, spelled

FIVE, TEN = range(5), range(10)
ALONE = {"preset": "preferences", "teacher": "oracle", "offline_probe_episodes": 0}
NOVICE = ALONE | {"demos": "novice", "max_queries": 30}
SCRATCH = ALONE | {"max_queries": 100}
OWN_TASKS = {
    "hover": ALONE | {"teacher": "examples.hover:teacher", "max_episode_steps": 300},
    "park": ALONE | {"teacher": "benchmarks.tasks:parking_teacher", "env": "CartPole-v1"},
}
TRUE_ENVS = {
    "lander": "LunarLander-v3",
    "hover": "benchmarks.tasks:hovering_lander",
    "park": "benchmarks.tasks:parking_cartpole",
}
CHANGES = {
    "`mistake`, 50 rankings": {"teacher": "mistake", "max_queries": 50},
    "`stochastic`, 50 rankings": {"teacher": "stochastic", "max_queries": 50},
    "`skip`": {"teacher": "skip"},
    "`equal`": {"teacher": "equal"},
    "`myopic`": {"teacher": "myopic"},
    "`rune=0.05`": {"rune": 0.05},
    "`surf=true`": {"surf": True},
    "`prefer_demos=true`": {"prefer_demos": True},
    "`offline_loss=margin`, kept on": {"offline_loss": "margin", "offline_loss_fade_steps": 10**9},
    "`reward_model=mlp`": {"reward_model": "mlp"},
    "`reward_model=transformer`": {"reward_model": "transformer"},
    "`query_selection=recent`": {"query_selection": "recent"},
    "`query_selection=uniform`": {"query_selection": "uniform"},
    "`clip_steps=100`": {"clip_steps": 100},
}


def handed_the_reward(settings: dict[str, Any], **changes: Any) -> dict[str, Any]:
    """The same trainer and budget, with an env's reward in place of rankings."""
    return (
        settings
        | {
            "feedback": "none",
            "env_reward_weight": 1,
            "teacher": "oracle",
            "stop_when_solved": False,
        }
        | changes
    )


def controls(label: str, task: str, settings: dict[str, Any]) -> dict[str, tuple[str, dict, range]]:
    rows = {f"{label}, control: random ranks": (task, settings | {"teacher": "random"}, FIVE)}
    for reward in (1, -1):
        env = {"env": "benchmarks.tasks:constant", "env_kwargs": {"task": task, "reward": reward}}
        env["reward_threshold"] = 1e9  # so that no check is played in full
        rows[f"{label}, control: constant {reward:+}"] = (
            task,
            handed_the_reward(settings, **env),
            FIVE,
        )
    return rows


def rows() -> dict[str, tuple[str, dict[str, Any], range]]:
    late = NOVICE | {"wait": False, "teacher_delay": 8}
    table = {
        "Novice, 30 oracle rankings (the default)": ("lander", NOVICE, TEN),
        "Novice, `--no-wait`, answers late and out of order": ("lander", late, TEN),
        **{
            f"Novice, {name}": ("lander", NOVICE | change, FIVE) for name, change in CHANGES.items()
        },
        **controls("Novice", "lander", NOVICE),
        "No demonstrations, 100 oracle rankings": ("lander", SCRATCH, FIVE),
        **controls("No demonstrations", "lander", SCRATCH),
    }
    for task, settings in OWN_TASKS.items():
        label, settings = task.capitalize(), settings | {"max_queries": 60, "steps": 40_000}
        handed = handed_the_reward(settings, env=TRUE_ENVS[task], reward_threshold=1e9)
        table[f"{label}, 60 rankings"] = (task, settings, FIVE)
        table[f"{label}, handed the function as its reward"] = (task, handed, FIVE)
        table |= controls(label, task, settings)
    return table


def mean_return(task: str, greedy: Greedy, seed: int) -> float:
    config = Config(env=TRUE_ENVS[task], seed=seed)
    with closing(EnvPool(lambda: Env(config))) as envs:
        outcomes = GreedyEpisodes(envs, greedy, evaluation_seeds(config, "eval", 0, 100)).advance()
    return float(np.mean([outcome.total_reward for outcome in outcomes or ()]))


def true_score(task: str, record: RunResult) -> float:
    """The delivered policy's return on the real task, over 100 fresh episodes."""
    if record.config.env == TRUE_ENVS[task]:
        return record.summary["score"]
    kept = record.path / "true-score.json"
    if not kept.exists():
        score = mean_return(task, load_policy(record.path).choose_all, record.config.seed)
        kept.write_text(json.dumps(score))
    return json.loads(kept.read_text())


def random_return(task: str) -> float:
    rng, actions = np.random.default_rng(0), Env(Config(env=TRUE_ENVS[task])).spaces.actions.count
    return mean_return(task, lambda batch: rng.integers(actions, size=len(batch)).tolist(), 0)


def cells(scores: list[float], result: str, accuracies: list[float]) -> list[str]:
    accuracy = f"{np.mean(accuracies):.0%}" if accuracies else ""
    return [f"{np.median(scores):.0f}", spelled(summarise(scores)), result, accuracy]


def main() -> None:
    table = rows()
    records = run_all({name: row[1:] for name, row in table.items()})
    scores = {name: [true_score(row[0], r) for r in records[name]] for name, row in table.items()}
    floors, lines = {task: random_return(task) for task in OWN_TASKS}, []
    for name, (task, _, seeds) in table.items():
        result = f"{sum(score >= 200 for score in scores[name])} of {len(seeds)} reach 200"
        if task in OWN_TASKS:
            ceiling = np.median(scores[f"{task.capitalize()}, handed the function as its reward"])
            result = (
                f"{(np.median(scores[name]) - floors[task]) / (ceiling - floors[task]):.0%} of "
                "the gain"
            )
        accuracies = [a for r in records[name] if (a := r.summary["held_out_accuracy"]) is not None]
        lines.append([name, *cells(scores[name], result, accuracies)])
    if peer := [json.loads(path.read_text()) for path in sorted(CACHE.glob("imitation/*.json"))]:
        result = f"{sum(score >= 200 for score in peer)} of {len(peer)} reach 200"
        lines.append(
            ["`imitation`, no demonstrations, 1,000 oracle pairs", *cells(peer, result, [])]
        )
    header = [
        "Run",
        "Median return",
        "Interquartile mean (95% interval)",
        "Result",
        "Held-out accuracy",
    ]
    print(markdown(TextTable("", "", header, lines)))
    refits = (
        records["Novice, 30 oracle rankings (the default)"]
        + records["No demonstrations, 100 oracle rankings"]
    )
    print(
        "\nLongest refit and relabel: "
        f"{max(r.series('reward_model/refit_seconds')[1].max() for r in refits):.2f} s"
    )
    print("A random policy's return:", {task: round(floor, 1) for task, floor in floors.items()})


if __name__ == "__main__":
    main()
