"""Record demonstrations that a person plays in the browser. It needs no Ray cluster."""

import sys
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from rlhf_ray.config import Config, PageOptions
from rlhf_ray.envs.build import Env
from rlhf_ray.envs.keys import key_map
from rlhf_ray.envs.probe import check_draws, check_plays
from rlhf_ray.errors import UserError
from rlhf_ray.feedback.database import Database
from rlhf_ray.labeling.access import OWNER, Access
from rlhf_ray.labeling.address import bind, check_page, link
from rlhf_ray.labeling.demonstrations import Demonstrations
from rlhf_ray.labeling.game import MIN_SPEED, Game
from rlhf_ray.labeling.play_api import Screen
from rlhf_ray.labeling.public_address import PublicAddress
from rlhf_ray.labeling.server import Server


def record_demonstrations(
    config: Config, out: Path, options: PageOptions, speed: float = 1, keys: str | None = None
) -> Demonstrations:
    """Serve the game until Ctrl-C. It runs on this thread, as some envs draw only on their own."""
    if not MIN_SPEED <= speed <= 1:
        raise UserError(f"--speed can't be {speed}: give {MIN_SPEED} to 1.")
    check_page(options)
    with ExitStack() as stack:
        env = stack.enter_context(closing(Env(config, render=True)))
        check_plays(env)
        check_draws(env)
        bindings, saved = key_map(env, keys), Demonstrations(out, env.spaces)
        game = Game(env, bindings, saved, speed)
        screen, access = Screen(game), Access(stack.enter_context(closing(Database(None))))
        listener = stack.enter_context(bind(options.host, options.port or 0))
        address = stack.enter_context(closing(PublicAddress(options, listener.getsockname()[1])))
        server = Server(listener, access, screen.routes)
        stack.callback(server.stop)
        with suppress(KeyboardInterrupt):
            server.wait_until_ready()
            url, warning = address.resolve()
            lines = [f"Play here: {link(url, access.issue(OWNER))}", warning, "Ctrl-C stops."]
            print("\n".join(filter(None, lines)), file=sys.stderr, flush=True)
            game.run(screen.show)
        if game.unsaved_steps:
            print(f"The last episode ({game.unsaved_steps:,} steps) was not kept.", file=sys.stderr)
    return saved
