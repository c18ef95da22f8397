"""The command that takes things out of a run."""

from pathlib import Path
from typing import Annotated

from rlhf_ray.cli.options import RunFolder, option
from rlhf_ray.errors import UserError


def export(
    run: RunFolder,
    onnx: Annotated[Path | None, option("FILE", "The policy, as ONNX.")] = None,
    reward_onnx: Annotated[Path | None, option("FILE", "The learned reward, as ONNX.")] = None,
    labels: Annotated[Path | None, option("FILE", "The answers, as .jsonl or .csv.")] = None,
    dataset: Annotated[Path | None, option("FOLDER", "The answers with their clips.")] = None,
    pairs: Annotated[Path | None, option("FILE", "Better and worse clips, as .npz.")] = None,
) -> None:
    """Write out a run's policy, its learned reward or its answers."""
    from rlhf_ray.storage.mirror import readable
    from rlhf_ray.storage.run_folder import Run

    if not (onnx or reward_onnx or labels or dataset or pairs):
        raise UserError(
            "Say what to export: --onnx, --reward-onnx, --labels, --dataset or --pairs."
        )
    for file in (onnx, reward_onnx):
        if file and file.suffix.lower() != ".onnx":
            raise UserError(f"Give {file} a name that ends in .onnx.")
    if onnx and onnx == reward_onnx:
        raise UserError("Give the policy and the reward a file each.")
    with readable(run) as folder:
        if labels:
            from rlhf_ray.feedback.export import export_labels

            print(f"Wrote {export_labels(Run.open(folder), labels)} answers to {labels}.")
        if onnx or dataset or pairs:
            _export_with_the_policy(folder, onnx, dataset, pairs)
    if reward_onnx:
        from rlhf_ray.rewards.onnx_export import export_reward_onnx
        from rlhf_ray.rewards.reward import load_reward

        export_reward_onnx(load_reward(run), reward_onnx)
        print(f"Wrote the reward to {reward_onnx}.")


def _export_with_the_policy(
    folder: Path, onnx: Path | None, dataset: Path | None, pairs: Path | None
) -> None:
    from rlhf_ray.dqn.onnx_export import export_onnx
    from rlhf_ray.dqn.policy import load_policy
    from rlhf_ray.feedback.dataset import write_dataset
    from rlhf_ray.feedback.pairs import write_pairs
    from rlhf_ray.storage.run_folder import Run

    policy = load_policy(folder)
    if dataset:
        print(
            f"Wrote {write_dataset(Run.open(folder), policy.spaces, dataset)} answers to {dataset}."
        )
    if pairs:
        print(f"Wrote {write_pairs(Run.open(folder), policy.spaces, pairs)} pairs to {pairs}.")
    if onnx:
        export_onnx(policy, onnx)
        print(f"Wrote the policy to {onnx}.")
