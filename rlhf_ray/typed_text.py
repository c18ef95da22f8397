"""Text as people type and paste it."""

import re

# Unicode's space separators: no-break, full-width, thin and the like.
_OTHER_SPACES = re.compile("[\u00a0\u1680\u2000-\u200a\u202f\u205f\u3000]")


def with_plain_spaces(text: str) -> str:
    return _OTHER_SPACES.sub(" ", text)
