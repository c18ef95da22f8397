"""Which runs are samples of one method, and what to call it."""

import os
import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

from rlhf_ray.report.measures import RunResult

Methods = Mapping[str, Sequence[RunResult]]

# Runs that differ only in these are the same method.
_INCIDENTAL = {"seed", "out", "device", "num_env_runners", "checkpoint_seconds"}
MOST_SETTINGS_IN_A_NAME = 2
_INSTRUCTIONS_SHOWN = 40  # characters


def group_by_settings(records: Sequence[RunResult]) -> dict[str, list[RunResult]]:
    """Methods are named by the settings in which they differ, and have each seed once."""
    methods: dict[str, dict[int, list[RunResult]]] = defaultdict(lambda: defaultdict(list))
    for record, own in zip(records, differences(records), strict=True):
        methods[", ".join(own) or record.config.env][record.config.seed].append(record)
    return {
        name: [max(same, key=_progress) for same in seeds.values()]
        for name, seeds in methods.items()
    }


def short_names(methods: Methods) -> list[str]:
    """Their own if few settings differ, and otherwise their folders'."""
    if len(differences([records[0] for records in methods.values()])[0]) <= MOST_SETTINGS_IN_A_NAME:
        return list(methods)
    for depth in (1, 2):
        names = [_folders(records, depth) for records in methods.values()]
        if len(set(names)) == len(names) and "*" not in names:
            return names
    return [f"{number}. {name}" for number, name in enumerate(names, 1)]


def _folders(records: Sequence[RunResult], depth: int) -> str:
    """The end of their paths, as a shell's pattern."""
    paths = (
        record.location if "://" in record.location else record.path.resolve() for record in records
    )
    ends = ["/".join(PurePath(path).parts[-depth:]) for path in paths]
    if len(set(ends)) == 1:
        return ends[0]
    return os.path.commonprefix(ends).rstrip("0123456789") + "*"  # noqa: RUF071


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
