"""Settings as people type them: YAML files and `key=value` arguments."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from rlhf_ray.errors import UserError

MAX_FILE_BYTES = 1_000_000


class _Loader(yaml.SafeLoader):
    """Safe YAML in which `1e5` is a number and a key given twice is an error."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(None, None, f"{key.value} is set twice", key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


# YAML 1.1 wants a dot and a signed exponent.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?\d[\d_]*\.?\d*[eE][-+]?\d+$"), "-+0123456789"
)


def read_settings(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UserError(f"{path} is over {MAX_FILE_BYTES:,} bytes: is it really a config?")
        values = yaml.load(path.read_bytes(), _Loader)
    except OSError as error:
        raise UserError(f"Can't read {path}: {error.strerror}.") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UserError(f"{path}, line {line}: {error.problem}. Fix the YAML.") from None
    except (yaml.YAMLError, ValueError) as error:
        raise UserError(f"{path} isn't UTF-8 YAML: {' '.join(str(error).split())}") from None
    if values is not None and not isinstance(values, dict):
        raise UserError(f"{path} must hold lines of the form `setting: value`.")
    return {str(key): value for key, value in (values or {}).items()}


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """`key=value` pairs, each value in YAML."""
    values = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise UserError(f"--set takes key=value, not {assignment!r}.")
        try:
            values[key.strip().replace("-", "_")] = yaml.load(text, _Loader)
        except (yaml.YAMLError, ValueError):
            raise UserError(f"Can't read the value in {assignment!r}: put it in quotes.") from None
    return values
