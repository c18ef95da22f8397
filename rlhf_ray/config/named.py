"""Classes and functions as settings. A run stores only their names."""

import importlib
import inspect
import re
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, Self

from pydantic import PlainSerializer, WrapValidator

from rlhf_ray.errors import UserError


class Named(str):
    """A name that carries what it names, to other processes too."""

    target: Any

    @classmethod
    def of(cls, target: Any, name: str | None = None) -> Self:
        named = cls(name or _name_of(target))
        named.target = target
        return named

    def __deepcopy__(self, memo: dict) -> Self:
        return self


def _name_of(target: Any) -> str:
    """`module:name` where that finds it again. Otherwise, a description in angle brackets."""
    module, name = getattr(target, "__module__", ""), getattr(target, "__qualname__", "")
    if getattr(sys.modules.get(module), name, None) is target:
        return f"{module}:{name}"
    if inspect.isfunction(target):
        return f"<{target.__name__.strip('<>')}, line {target.__code__.co_firstlineno}>"
    return f"<{name or re.sub(r' at 0x[0-9a-fA-F]+', '', repr(target))[:200]}>"


def _validated(value: Any, as_text: Callable[[Any], str]) -> str:
    if isinstance(value, Named):
        return value
    if hasattr(value, "observation_space") and not callable(value):
        raise ValueError("runners need several, so give its class or a function that makes one")
    return Named.of(value) if callable(value) else as_text(value)


def _stored(value: Any) -> Any:
    return str(value) if isinstance(value, Named) else value


Name = Annotated[str, WrapValidator(_validated), PlainSerializer(_stored, when_used="json")]


def find_object(name: str, setting: str) -> Any:
    """What a name stands for. For `module:name`, the current folder is searched too."""
    if isinstance(name, Named):
        return name.target
    module, _, attribute = name.partition(":")
    if name.startswith("<") or (
        module == "__main__" and not hasattr(sys.modules[module], attribute)
    ):
        raise UserError(
            f"{name} was given from Python, and can't be found by its name: pass it again, "
            f"as in rlhf_ray.resume(run, {setting}=...)."
        )
    try:
        return getattr(import_module(module, name), attribute)
    except AttributeError as error:
        raise UserError(f"Can't load {name}: {error}. Check its spelling.") from error


def import_module(module: str, wanted: str) -> ModuleType:
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return importlib.import_module(module)
    except (ImportError, AttributeError, SyntaxError, ValueError) as error:
        raise UserError(
            f"Can't load {wanted}: {error}. Run from the module's folder, or install it."
        ) from error
