"""Settings as people type them: YAML files and `key=value` arguments."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, cast

import yaml

from rlhf_ray.errors import UserError

MAX_FILE_BYTES = 1_000_000
MAX_VALUES = 100_000
# Unicode's space separators: no-break, full-width, thin and the like.
_OTHER_SPACES = re.compile("[\u00a0\u1680\u2000-\u200a\u202f\u205f\u3000]")


def with_plain_spaces(text: str) -> str:
    return _OTHER_SPACES.sub(" ", text)


class _Loader(yaml.SafeLoader):
    """Safe YAML in which `1e5` is a number and a key given twice is an error.

    Outside quotes, a no-break or full-width space is a space: pasted text is full of them.
    """

    _is_in_quotes = False

    def peek(self, index: int = 0) -> str:
        return self._as_meant(super().peek(index))

    def prefix(self, length: int = 1) -> str:
        return self._as_meant(super().prefix(length))

    def scan_flow_scalar(self, style: str) -> yaml.ScalarToken:
        self._is_in_quotes = True
        token = super().scan_flow_scalar(style)
        self._is_in_quotes = False
        return token

    def _as_meant(self, text: str) -> str:
        return text if self._is_in_quotes or text.isascii() else with_plain_spaces(text)

    def construct_document(self, node: yaml.Node) -> Any:
        # An alias repeats its anchor, so a small file can describe a vast one.
        pending = [node]
        for _ in range(MAX_VALUES):
            if not pending:
                return super().construct_document(node)
            if not isinstance(inner := pending.pop(), yaml.ScalarNode):
                is_mapping = isinstance(inner, yaml.MappingNode)
                pending += [value for _, value in inner.value] if is_mapping else inner.value
                if len(pending) > MAX_VALUES:
                    break
        raise yaml.MarkedYAMLError(
            None, None, f"it holds over {MAX_VALUES:,} values", node.start_mark
        )

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(None, None, f"{key.value} is set twice", key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


class _Dumper(yaml.SafeDumper):
    """Quotes text that the loader would take for a number, or whose spaces it would change."""

    def choose_scalar_style(self) -> str:
        text = cast(yaml.ScalarEvent, self.event).value
        return '"' if with_plain_spaces(text) != text else super().choose_scalar_style()


# YAML 1.1 wants a dot and a signed exponent.
yaml.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(r"^[-+]?\d[\d_]*\.?\d*[eE][-+]?\d+$"),
    list("-+0123456789"),
    _Loader,
    _Dumper,
)
# It would also read 010 as eight, and 1:30 as ninety.
_Loader.add_constructor("tag:yaml.org,2002:int", lambda _, node: _decimal(str(node.value)))


def _decimal(text: str) -> int | str:
    return int(text) if re.fullmatch(r"[-+]?\d+(_\d+)*", text) else text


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
    except (yaml.YAMLError, ValueError, RecursionError) as error:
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
        except yaml.YAMLError, ValueError:
            raise UserError(f"Can't read the value in {assignment!r}: put it in quotes.") from None
    return values


def format_settings(values: dict[str, Any]) -> str:
    """A line for each setting. PyYAML's inline style for lists would take a flat mapping too."""
    style = None if any(isinstance(v, dict | list | tuple) for v in values.values()) else False
    return yaml.dump(
        values, None, _Dumper, sort_keys=False, allow_unicode=True, default_flow_style=style
    )
