"""The command that takes things out of a run."""

from pathlib import Path
from typing import Annotated

from rlhf_ray.cli.runs import RunFolder, option
from rlhf_ray.errors import UserError


def export(
    run: RunFolder,
    onnx: Annotated[Path | None, option("FILE", "Write the policy here, as ONNX.")] = None,
    labels: Annotated[
        Path | None, option("FILE", "Write the answers here, as .jsonl or .csv.")
    ] = None,
) -> None:
    """Write a run's policy or its answers to a file."""
    from rlhf_ray.mirror import readable
    from rlhf_ray.run_folder import Run

    if not (onnx or labels):
        raise UserError("Say what to export: --onnx FILE or --labels FILE.")
    if onnx and onnx.suffix.lower() != ".onnx":
        raise UserError(f"Give {onnx} a name that ends in .onnx.")
    with readable(run) as folder:
        if labels:
            from rlhf_ray.feedback.export import export_labels

            print(f"Wrote {export_labels(Run.open(folder), labels)} answers to {labels}.")
        if onnx:
            from rlhf_ray.onnx_export import export_onnx
            from rlhf_ray.policy import load_policy

            export_onnx(load_policy(folder), onnx)
            print(f"Wrote the policy to {onnx}.")
