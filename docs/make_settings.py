"""Write docs/settings.md from the descriptions in rlhf_ray/config.py."""

import inspect
import json
import re
from pathlib import Path

from rlhf_ray import Config

INTRODUCTION = """# Settings

Give these as `--set KEY=VALUE`, in a `--config` YAML file, or to `rlhf_ray.Config`. Numbers may be
written `1e5` or `100_000`. `preset` and `scale` are taken there too: see
[Training](training.md#presets). Outside quotes, a no-break or full-width space counts as a space.
"""


def render() -> str:
    lines, defaults = [INTRODUCTION.rstrip()], Config().model_dump(mode="json")
    for heading, name in re.findall(
        r"^    (?:# (.+)|(\w+):)", inspect.getsource(Config), re.MULTILINE
    ):
        if heading:
            lines.append(f"\n## {heading}\n\n| Setting | Default | Meaning |\n|---|---|---|")
            continue
        field, default = Config.model_fields[name], defaults[name]
        shown = "unset" if default is None else f"`{json.dumps(default)}`"
        words = [
            f"`{word}`"
            for word in getattr(field.annotation, "__args__", ())
            if isinstance(word, str)
        ]
        choices = f" One of {', '.join(words)}." if words else ""
        lines.append(f"| `{name}` | {shown} | {field.description}{choices} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("settings.md").write_text(render())
