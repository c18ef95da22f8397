"""A method call with its arguments, to be made later and perhaps in another process."""

from collections.abc import Callable
from functools import partial
from typing import Any, Concatenate


def call_of[Owner, **P, T](
    method: Callable[Concatenate[Owner, P], T], *arguments: P.args, **options: P.kwargs
) -> Callable[[Owner], T]:
    return partial(_call, method, arguments, options)


def _call[T](method: Callable[..., T], arguments: tuple, options: dict[str, Any], owner: Any) -> T:
    return method(owner, *arguments, **options)
