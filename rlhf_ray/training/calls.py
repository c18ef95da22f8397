"""A method call with its arguments, to be made later and perhaps in another process."""

from collections.abc import Callable
from functools import partial
from typing import Any, Concatenate, ParamSpec, TypeVar

P = ParamSpec("P")
Owner = TypeVar("Owner")
T = TypeVar("T")


def call_of(
    method: Callable[Concatenate[Owner, P], T], *arguments: P.args, **options: P.kwargs
) -> Callable[[Owner], T]:
    return partial(_call, method, arguments, options)


def _call(method: Callable[..., T], arguments: tuple, options: dict[str, Any], owner: Any) -> T:
    return method(owner, *arguments, **options)
