"""Carry out the owner's orders on a run's folder and store."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from rlhf_ray.config.config import Config
from rlhf_ray.config.feedback import MAX_QUERIES
from rlhf_ray.errors import UserError, say
from rlhf_ray.feedback.orders import NEED_NO_TRAINING, Order, Orders
from rlhf_ray.feedback.store import Store
from rlhf_ray.feedback.team import Team
from rlhf_ray.storage.deliveries import go_back
from rlhf_ray.storage.run_folder import Run


def amend(run: Run, store: Store, order: Order, env_steps: int = 0) -> dict[str, Any]:
    """Returns the budgets that have changed."""
    team, budgets = Team(store.database), dict[str, Any]()
    if order.do == "leave_out":
        team.leave_out(order.text, order.query)
    elif order.do == "put_back":
        team.put_back(order.text, order.query)
    elif order.do == "erase":
        _erase(run, team, team.find(order.text))
    elif order.do == "go_back":
        go_back(run, order.number or 0)
    elif order.do == "more":
        budgets = _room_for(order.number or 0, run.config, store)
        run.save_config(run.config.replace(**budgets))
    else:
        if order.do == "new_goal":
            budgets = {"steps": steps_with_a_new_goal(run.config, store, env_steps)}
        run.save_config(run.config.replace(instructions=order.text, **budgets))
        store.database.remember("instructions", order.text)
        if order.do == "new_goal":
            begin_goal(run, store, env_steps)
    if order.do in ("leave_out", "put_back", "erase", "go_back") and run.report_path.exists():
        from rlhf_ray.report.page import write_own_report

        write_own_report(run)
    return budgets


def amend_while_stopped(run: Run, store: Store) -> None:
    """Any order that needs training stays for the next command."""
    orders = Orders(store.database)
    for order in (each for each in orders.pending() if each.do in NEED_NO_TRAINING):
        try:
            amend(run, store, order)
        except UserError as error:
            say(str(error))
        orders.tick_off(order)


def orders_about_labellers(store: Store, named: Mapping[Any, Sequence[str]]) -> list[Order]:
    """For each kind of order, names, or NAME@QUERY. Any that the run lacks is refused."""
    team, orders = Team(store.database), []
    for kind, names in named.items():
        for given in [names] if isinstance(names, str) else names:
            name, _, query = given.rpartition("@")
            if kind == "erase" or team.known_as(given) or not name:
                name, query = given, ""
            orders.append(Order(do=kind, text=team.find(name, query or None), query=query or None))
    return orders


def steps_with_a_new_goal(config: Config, store: Store, env_steps: int) -> int:
    """It gets as many as the last goal was given."""
    return env_steps + config.steps - store.goal_began_at()


def begin_goal(run: Run, store: Store, env_steps: int) -> None:
    store.begin_goal(env_steps)
    run.untaught_policy_path.unlink(missing_ok=True)


def _room_for(queries: int, config: Config, store: Store) -> dict[str, Any]:
    """Each gets as many steps as those of the budget had."""
    each = (config.steps - store.goal_began_at()) / max(1, config.query_budget)
    budget = min(MAX_QUERIES, config.query_budget + queries)
    return {"max_queries": budget, "steps": config.steps + math.ceil(each * queries)}


def _erase(run: Run, team: Team, name: str) -> None:
    """The store last, so that an order that is cut short can be carried out again."""
    if run.summary_path.exists() and name in (summary := run.summary).get("trust", {}):
        del summary["trust"][name]
        run.save_summary(summary)
    team.erase(name)
