"""Which of a file's columns hold what. The roles have RLlib's names."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from rlhf_ray.errors import UserError

Given = Mapping[str, str | Sequence[str]]  # by the user: a role, and its column or columns

_USUAL = {
    "obs": "obs observation observations state states",
    "new_obs": "new_obs next_obs next_observation next_observations next_state next_states "
    "obs_next observation_next state_next new_observation new_state",
    "actions": "actions action act acts",
    "rewards": "rewards reward rew rews",
    "terminateds": "terminateds terminated termination terminations is_terminal",
    "truncateds": "truncateds truncated truncation truncations timeout timeouts time_out time_outs",
    # Alone, `terminals` is often true of time-outs too.
    "dones": "dones done episode_terminals is_last",
    "terminals": "terminals terminal",
    "starts": "starts episode_starts episode_start is_first",
    "eps_id": "eps_id episode episodes ep episode_id episode_index episode_number trajectory "
    "trajectory_id traj traj_id",
    "t": "t step timestep time_step step_id step_index",
    "reset_seed": "reset_seed",
}
_ROLES = {name: role for role, names in _USUAL.items() for name in names.split()}
WIDE_ROLES = ("new_obs", "obs", "actions")  # these may take several columns
_NOT_AN_ACTION = re.compile(r"mask|prob|logp|dist")
_NOT_OBSERVED = re.compile(r"|index|id|unnamed_\d+|index_level_\d+|time|timestamp|infos?|seed")
HINT = "Name the columns with the setting demo_columns, or in `rlhf-ray data` with --column"


def plain(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_")


def role_of(name: str) -> str | None:
    return _ROLES.get(plain(name))


def find_columns(names: Iterable[str], given: Given, is_table: bool) -> dict[str, list[str]]:
    """ValueError with the cause. In a table, the columns with no other role may be observed."""
    wanted = tuple((role, (n,) if isinstance(n, str) else tuple(n)) for role, n in given.items())
    return dict(_find_columns(tuple(names), wanted, is_table))


@lru_cache(16)  # each line of a file has the same
def _find_columns(
    names: tuple[str, ...], given: tuple[tuple[str, tuple[str, ...]], ...], is_table: bool
) -> dict[str, list[str]]:
    free = list(names)
    found = {_checked_role(role): _named(free, wanted) for role, wanted in given}
    named, taken = set(found), {name for columns in found.values() for name in columns}
    for name in free:
        if name not in taken and (role := role_of(name)) and role not in named:
            found.setdefault(role, []).append(name)
    if twice := next((c for role, c in found.items() if len(c) > 1 and role not in named), None):
        raise ValueError(f"the columns {' and '.join(twice)} could hold the same thing. {HINT}")
    free = [name for name in free if name not in taken and not role_of(name)]
    for role in WIDE_ROLES:
        parts = _parts_of(role, free)
        free = [name for name in free if name not in parts]
        if parts:
            found.setdefault(role, parts)
    if is_table and "obs" not in found:
        free = [name for name in free if not _NOT_OBSERVED.fullmatch(plain(name))]
        following = {each for name in free for each in _following(name, free)}
        found["obs"] = [name for name in free if name not in following]
    if "new_obs" not in found and found.get("obs"):
        following_each = [_following(name, free) for name in found["obs"]]
        found["new_obs"] = [each[0] for each in following_each] if all(following_each) else []
    if "terminals" in found:
        is_exact = "terminateds" not in found and ("truncateds" in found or "dones" in found)
        found.setdefault("terminateds" if is_exact else "dones", found.pop("terminals"))
    return {role: columns for role, columns in found.items() if columns}


def _checked_role(name: str) -> str:
    if not (role := role_of(name)):
        raise UserError(f"A column can't hold {name!r}: choose from {', '.join(_USUAL)}.")
    return role


def _named(names: Sequence[str], wanted: Sequence[str]) -> list[str]:
    by_name = {plain(name): name for name in names} | {name: name for name in names}
    found = []
    for name in wanted:
        if name not in by_name and plain(name) not in by_name:
            raise ValueError(f"it has no column {name}, only {', '.join(names[:40])}")
        found.append(by_name.get(name) or by_name[plain(name)])
    return found


def _parts_of(role: str, names: Sequence[str]) -> list[str]:
    """Such as obs_0, obs[1] and state_x. Numbered ones go by number, however they were sorted."""
    pattern = re.compile(rf"(?:{'|'.join(_USUAL[role].split())})(?:_?(\d+)|_.+)")
    matches = {name: match for name in names if (match := pattern.fullmatch(plain(name)))}
    if role == "actions":
        matches = {name: m for name, m in matches.items() if not _NOT_AN_ACTION.search(m[0])}
    if all(match[1] for match in matches.values()):
        return sorted(matches, key=lambda name: int(matches[name][1]))
    return list(matches)


def _following(name: str, names: Sequence[str]) -> list[str]:
    forms = {form.format(plain(name)) for form in ("next_{}", "{}_next", "new_{}")}
    return [each for each in names if plain(each) in forms]
