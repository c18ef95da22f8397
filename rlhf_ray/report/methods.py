"""Which runs are samples of one method."""

import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from rlhf_ray.report.measures import RunResult

Methods = Mapping[str, Sequence[RunResult]]

# Runs that differ only in these are the same method.
_INCIDENTAL = {"seed", "out", "device", "num_env_runners", "checkpoint_seconds"}
_INSTRUCTIONS_SHOWN = 40  # characters


def group_by_settings(records: Sequence[RunResult]) -> dict[str, list[RunResult]]:
    """Each method is named by the settings in which the methods differ, and has a seed once."""
    settings = [record.config.model_dump(mode="json", exclude=_INCIDENTAL) for record in records]
    varying = [name for name in settings[0] if any(s[name] != settings[0][name] for s in settings)]
    methods: dict[str, dict[int, list[RunResult]]] = defaultdict(lambda: defaultdict(list))
    for record, values in zip(records, settings, strict=True):
        name = ", ".join(_label(k, values[k]) for k in varying) or record.config.env
        methods[name][record.config.seed].append(record)
    return {
        name: [max(repeats, key=_progress) for repeats in seeds.values()]
        for name, seeds in methods.items()
    }


def _progress(record: RunResult) -> float:
    """Finished runs tie, so that the first one given counts, whatever its result."""
    return float("inf") if record.is_finished else record.summary["env_steps"]


def _label(setting: str, value: Any) -> str:
    if setting != "instructions":
        return f"{setting}={value}"
    if len(value) > _INSTRUCTIONS_SHOWN:  # the checksum keeps those that start alike apart
        value = f"{value[:_INSTRUCTIONS_SHOWN]}... {zlib.crc32(value.encode()):08x}"
    return f"{setting}={value!r}"
