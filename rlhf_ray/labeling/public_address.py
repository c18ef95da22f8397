"""The address at which people reach a page: direct, behind a proxy, or through the tunnel."""

from rlhf_ray.config import PageOptions
from rlhf_ray.labeling.address import checked_public_url, direct_url
from rlhf_ray.labeling.tunnel import Tunnel


class PublicAddress:
    def __init__(self, options: PageOptions, port: int) -> None:
        # The address that outlasts this command: the tunnel's doesn't.
        self.lasting_url = direct_url(options.host, port)
        if options.public_url is not None:
            self.lasting_url = checked_public_url(options.public_url)
        self._tunnel = Tunnel(options.host, port) if options.share else None

    def resolve(self) -> tuple[str, str | None]:
        """The address for links, and a warning if the tunnel failed. Waits for the tunnel."""
        try:
            return self._tunnel.url() if self._tunnel else self.lasting_url, None
        except ConnectionError as error:
            warning = f"The public tunnel failed ({error}), so the page is not shared."
            return self.lasting_url, f"{warning} It still works at the address above."

    def close(self) -> None:
        if self._tunnel:
            self._tunnel.close()
