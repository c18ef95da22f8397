import pytest

from rlhf_ray.config.files import format_settings, parse_assignments, read_settings

CLEAN = """\
# a comment
steps: 5_000  # another
env: CartPole-v1\x20
hidden_sizes: [32, 16]
env_kwargs:
  name: two words
  sizes: {a: 1, b: "2"}
wrappers:
  - TimeAwareObservation
instructions: |
  Land softly.
"""
VALUES = {
    "steps": 5_000,
    "env": "CartPole-v1",
    "hidden_sizes": [32, 16],
    "env_kwargs": {"name": "two words", "sizes": {"a": 1, "b": "2"}},
    "wrappers": ["TimeAwareObservation"],
    "instructions": "Land softly.\n",
}

pytestmark = pytest.mark.parametrize("space", ["\u00a0", "\u202f", "\u3000"])


def read(folder, text):
    (folder / "settings.yaml").write_bytes(text.encode())
    return read_settings(folder / "settings.yaml")


def test_any_space_of_a_file_may_be_another_kind(tmp_path, space):
    assert read(tmp_path, CLEAN.replace(" ", space)) == VALUES
    for at in (at for at, character in enumerate(CLEAN) if character == " "):
        assert read(tmp_path, CLEAN[:at] + space + CLEAN[at + 1 :]) == VALUES


def test_so_may_an_assignment_s(space):
    typed = [" steps = 500 ", "env= CartPole-v1 ", "env_kwargs={a: 1, b: [2, 3]}"]
    assert parse_assignments(each.replace(" ", space) for each in typed) == {
        "steps": 500,
        "env": "CartPole-v1",
        "env_kwargs": {"a": 1, "b": [2, 3]},
    }


def test_in_quotes_it_stays(tmp_path, space):
    text = f"{space}10{space}km{space}"
    assert read(tmp_path, f"a:{space}'{text}'{space}\nb: \"{text}\"") == {"a": text, "b": text}
    assert parse_assignments([f"a='{text}'"]) == {"a": text}


def test_written_settings_come_back_with_theirs(tmp_path, space):
    values = {"instructions": f"Note:{space}land{space}#1", "env_kwargs": {f"a{space}b": space}}
    assert read(tmp_path, format_settings(values)) == values
