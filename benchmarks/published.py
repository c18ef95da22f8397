"""The published experiments at a twentieth of their size, and ten interventions against three.

python -m benchmarks.published
"""

from benchmarks.harness import markdown, run_all
from benchmarks.pictures import save_learning_curves
from rlhf_ray.report import tables

SEEDS = range(3)
SCALED = {"scale": 0.05, "teacher": "oracle", "offline_probe_episodes": 10}
RANKED = SCALED | {"preset": "budrys-ranked", "demos": "novice"}
OURS = {
    "demos": "novice",
    "teacher": "oracle",
    "feedback": "bonus",
    "steps": 60_000,
    "stop_when_solved": False,
    "offline_probe_episodes": 10,
}
ROWS = {
    "budrys-online": SCALED | {"preset": "budrys-online"},
    "budrys-pretrained": SCALED | {"preset": "budrys-pretrained", "demos": "novice"},
    "budrys-ranked": RANKED,
    "budrys-ranked, ten spread out": RANKED
    | {"intervention_steps": [900_000 * i for i in range(1, 11)]},
    "defaults": OURS,
    "defaults, ten spread out": OURS | {"intervention_steps": [4_000 * i for i in range(1, 11)]},
}


def main() -> None:
    methods = run_all({name: (settings, SEEDS) for name, settings in ROWS.items()})
    for make in (tables.results_table, tables.steps_table, tables.offline_table):
        print(f"\n{markdown(make(methods))}")
    for name, prefix in (("published", "budrys"), ("ten_interventions", "defaults")):
        shown = {label: records for label, records in methods.items() if label.startswith(prefix)}
        save_learning_curves(shown, name)


if __name__ == "__main__":
    main()
