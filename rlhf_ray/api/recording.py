"""Record demonstrations that a person plays in the browser. It needs no Ray cluster."""

from contextlib import ExitStack, closing, suppress
from pathlib import Path

from rlhf_ray.config.config import Config, PageOptions
from rlhf_ray.envs.keys import key_map
from rlhf_ray.envs.probe import checked_env
from rlhf_ray.errors import UserError, say
from rlhf_ray.feedback.database import Database
from rlhf_ray.web.access.address import PublicAddress, bind, check_page, link
from rlhf_ray.web.access.tokens import OWNER, Access
from rlhf_ray.web.recording.game import MIN_SPEED, Game
from rlhf_ray.web.recording.saved import SavedEpisodes
from rlhf_ray.web.recording.socket import GameSocket
from rlhf_ray.web.server import Server


def record_demonstrations(
    config: Config, out: Path, options: PageOptions, speed: float = 1, keys: str | None = None
) -> tuple[SavedEpisodes, bool]:
    """Serve the game until Ctrl-C. Returns what is saved, and whether the env has a reward.

    It runs on this thread, as some envs draw only on their own.
    """
    if not MIN_SPEED <= speed <= 1:
        raise UserError(f"--speed can't be {speed}: give {MIN_SPEED} to 1.")
    check_page(options)
    with ExitStack() as stack:
        env = stack.enter_context(checked_env(config.replace(memory=False), draws=True))
        bindings, saved = key_map(env, keys), SavedEpisodes(out, env.spaces)
        game = Game(env, bindings, saved, speed)
        screen, access = GameSocket(game), Access(stack.enter_context(closing(Database(None))))
        listener = stack.enter_context(bind(options.host, options.port or 0))
        address = stack.enter_context(closing(PublicAddress(options, listener.getsockname()[1])))
        server = Server(listener, access, screen.routes)
        stack.callback(server.stop)
        with suppress(KeyboardInterrupt):
            server.wait_until_ready()
            url, warning = address.resolve()
            lines = [f"Play here: {link(url, access.issue(OWNER))}", warning, "Ctrl-C stops."]
            say(*lines)
            game.run(screen.show)
        if game.unsaved_steps:
            say(f"The last episode ({game.unsaved_steps:,} steps) was not kept.")
    return saved, env.has_reward
