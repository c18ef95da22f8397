"""New and ended links. They go straight into the store, whether or not the page is being served."""

from contextlib import closing

from rlhf_ray.config.config import PageOptions
from rlhf_ray.feedback.database import Database
from rlhf_ray.storage.run_folder import Run
from rlhf_ray.web.access.address import checked_public_url, choose_port, direct_url, link
from rlhf_ray.web.access.tokens import Access, Person, invited


def invite(run: Run, who: str | Person, public_url: str | None = None) -> str:
    """A new link, by default at the address where the page is or was last served."""
    person = invited(who) if isinstance(who, str) else who
    base_url = None if public_url is None else checked_public_url(public_url)
    with closing(Database(run.feedback_path)) as database, database.transaction():
        if database.recall("url") is None:  # never served: settle its address now
            options = PageOptions()
            port = choose_port(options)
            database.remember("port", port)
            database.remember("url", direct_url(options.host, port))
        return link(base_url or database.recall("url"), Access(database).issue(person))


def revoke(run: Run, name: str) -> None:
    with closing(Database(run.feedback_path)) as database:
        Access(database).revoke(name)
