"""Write docs/settings.md from the descriptions in rlhf_ray/config/."""

import json
from pathlib import Path

from rlhf_ray import Config

INTRODUCTION = """# Settings

Give these as `--set KEY=VALUE`, in a `--config` YAML file, or to `rlhf_ray.Config`. Numbers may be
written `1e5` or `100_000`. `preset` and `scale` are taken there too: see
[Training](training.md#presets). Outside quotes, a no-break or full-width space counts as a space.
"""


def render() -> str:
    lines, defaults = [INTRODUCTION.rstrip()], Config().model_dump(mode="json")
    listed = set()
    for group in reversed(Config.__mro__):
        own = [name for name in getattr(group, "model_fields", ()) if name not in listed]
        if own:
            lines.append(f"\n## {group.__doc__.rstrip('.')}\n")
            lines += ["| Setting | Default | Meaning |", "|---|---|---|"]
            lines += [row(name, defaults[name]) for name in own]
            listed.update(own)
    return "\n".join(lines) + "\n"


def row(name: str, default: object) -> str:
    field = Config.model_fields[name]
    shown = "unset" if default is None else f"`{json.dumps(default)}`"
    words = [
        f"`{word}`" for word in getattr(field.annotation, "__args__", ()) if isinstance(word, str)
    ]
    choices = f" One of {', '.join(words)}." if words else ""
    return f"| `{name}` | {shown} | {field.description}{choices} |"


if __name__ == "__main__":
    Path(__file__).with_name("settings.md").write_text(render())
