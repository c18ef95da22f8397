"""Did three rankings help? Tune each arm equally, freeze it, and run 20 fresh seeds.

python -m benchmarks.four_arms
"""

from benchmarks.harness import CACHE, ROOT, code_version, markdown, run_all
from benchmarks.pictures import save_learning_curves
from rlhf_ray import tune
from rlhf_ray.config.files import read_settings
from rlhf_ray.report import tables
from rlhf_ray.report.page import read_search
from rlhf_ray.tuning.spec import ARM, Candidate, Spec

FILE = ROOT / "tune_configs/compare_methods.yaml"
FRESH_SEEDS = range(20)


def main() -> None:
    spec = Spec(**read_settings(FILE))
    candidates = read_search(tune(FILE, out=CACHE / code_version() / FILE.stem).path)["candidates"]
    best = {
        arm: next(Candidate(c["settings"]) for c in candidates if c["settings"][ARM] == arm)
        for arm in spec.arms
    }
    frozen = {arm: spec.values(each) | {"confirm_solved": False} for arm, each in best.items()}
    methods = run_all({arm: (settings, FRESH_SEEDS) for arm, settings in frozen.items()})
    print("\n".join(each.name for each in best.values()))
    for make in (
        tables.results_table,
        tables.steps_table,
        tables.comparison_table,
        tables.offline_table,
    ):
        print(f"\n{markdown(make(methods))}")
    save_learning_curves(methods, "four_arms")


if __name__ == "__main__":
    main()
