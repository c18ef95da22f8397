"""Which runs are samples of one method."""

import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from rlhf_ray.report.measures import RunResult

Methods = Mapping[str, Sequence[RunResult]]

# Runs that differ only in these are the same method.
_INCIDENTAL = {"seed", "out", "device", "num_env_runners", "checkpoint_seconds"}
_MOST_SETTINGS_IN_A_NAME = 2
_INSTRUCTIONS_SHOWN = 40  # characters


def group_by_settings(records: Sequence[RunResult]) -> dict[str, list[RunResult]]:
    """Each has a seed once, and is named by its settings or, if many differ, its first folder."""
    methods: dict[str, dict[int, list[RunResult]]] = defaultdict(lambda: defaultdict(list))
    differing = differences(records)
    for record, own in zip(records, differing, strict=True):
        methods[", ".join(own) or record.config.env][record.config.seed].append(record)
    groups = [[max(same, key=_progress) for same in seeds.values()] for seeds in methods.values()]
    names = list(methods)
    if len(differing[0]) > _MOST_SETTINGS_IN_A_NAME:
        names = [group[0].path.absolute().name for group in groups]
        if len(set(names)) < len(names):
            names = [f"{number}. {name}" for number, name in enumerate(names, 1)]
    return dict(zip(names, groups, strict=True))


def differences(records: Sequence[RunResult]) -> list[list[str]]:
    """For each run, its values of the settings in which they differ."""
    settings = [record.config.model_dump(mode="json", exclude=_INCIDENTAL) for record in records]
    varying = [name for name in settings[0] if any(s[name] != settings[0][name] for s in settings)]
    return [[_label(name, values[name]) for name in varying] for values in settings]


def _progress(record: RunResult) -> float:
    """Finished runs tie, so that the first one given counts, whatever its result."""
    return float("inf") if record.is_finished else record.summary["env_steps"]


def _label(setting: str, value: Any) -> str:
    if setting != "instructions":
        return f"{setting}={value}"
    if len(value) > _INSTRUCTIONS_SHOWN:  # the checksum keeps those that start alike apart
        value = f"{value[:_INSTRUCTIONS_SHOWN]}... {zlib.crc32(value.encode()):08x}"
    return f"{setting}={value!r}"
