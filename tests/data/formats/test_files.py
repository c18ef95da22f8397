"""Which files are read, and what is said of the others."""

import gzip
import io
import json
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from ray.rllib.offline.json_reader import JsonReader

from rlhf_ray import UserError
from rlhf_ray.data.formats.reading import read_episodes
from rlhf_ray.data.formats.refusal import READABLE
from tests.data.formats.test_rllib_json import EPISODES, STEPS, batch, contents, lines


def written(write):
    content = io.BytesIO()
    write(content)
    return content.getvalue()


def zipped(members):
    def write(file):
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in members.items():
                archive.writestr(name, content)

    return written(write)


def test_every_member_of_a_zip_beside_a_json_is_read(tmp_path, capsys):
    table = pa.Table.from_pylist(STEPS[7:])
    members = {
        "in/10.json.gz": gzip.compress(lines(batch(STEPS[5:7]))),
        "in/2.json": lines(batch(STEPS[3:5])),
        "in/11.parquet": written(lambda file: pq.write_table(table, file)),
        "__MACOSX/in/._2.json": b"\0",
    }
    (tmp_path / "a.json").write_bytes(lines(batch(STEPS[:3])))
    (tmp_path / "b.zip").write_bytes(zipped(members))
    assert contents(read_episodes(str(tmp_path))) == contents(EPISODES)
    assert contents(read_episodes(str(tmp_path / "b.zip"))) == contents(EPISODES[1:])
    assert not capsys.readouterr().err


def test_the_copy_that_json_reader_extracts_counts_once(tmp_path):
    (tmp_path / "a.zip").write_bytes(zipped({"a.json": lines(batch())}))
    reader = JsonReader(str(tmp_path))
    list(reader.read_all_files())
    assert (tmp_path / "a.json").exists()
    assert contents(read_episodes(str(tmp_path))) == contents(EPISODES)
    (tmp_path / "a.json").write_bytes(lines(batch(STEPS[:3])))  # no longer a copy
    assert contents(read_episodes(str(tmp_path))) == contents([EPISODES[0], *EPISODES])


def test_a_damaged_zip_is_named(tmp_path):
    whole = zipped({"a.json": lines(batch())})
    for damaged in (whole[:-30], whole[:60] + b"\0" * 9 + whole[69:]):
        (tmp_path / "a.zip").write_bytes(damaged)
        with pytest.raises(UserError, match=r"a\.zip"):
            read_episodes(str(tmp_path))


def test_skipped_files_are_named(tmp_path, capsys):
    for name in ("more.xlsx", ".old.json", "b.json.bz2", "README.md", ".DS_Store"):
        (tmp_path / name).write_bytes(lines(batch()))
    with pytest.raises(UserError, match=r"more\.xlsx: this format isn't read"):
        read_episodes(str(tmp_path))
    (tmp_path / "a.json").write_bytes(lines(batch()))
    assert contents(read_episodes(str(tmp_path))) == contents(EPISODES)
    assert f"{tmp_path}: .old.json, b.json.bz2, more.xlsx. Only" in capsys.readouterr().err


OTHER_FORMATS = {
    "a.zip": zipped({"a.xlsx": b"x\n1\n"}),
    "utf-16.json": lines(batch()).decode().encode("utf-16"),
    "utf-16-le.json": lines(batch(), batch()).decode().encode("utf-16-le"),
    "carriage returns.json": lines(batch(), batch()).replace(b"\n", b"\r"),
    "gzipped.json": gzip.compress(lines(batch())),
    "pretty.json": json.dumps(batch(), indent=2).encode(),
    "column a line.json": json.dumps(batch()).replace('], "', '],\n"').encode(),
    "list.json": b"[\n" + lines(batch()) + b"]",
    "step a line.jsonl": lines(*STEPS),
}


@pytest.mark.parametrize("name", OTHER_FORMATS)
def test_another_format_is_told_what_is_read(tmp_path, name):
    (tmp_path / name).write_bytes(OTHER_FORMATS[name])
    with pytest.raises(UserError, match="this format isn't read") as error:
        read_episodes(str(tmp_path / name))
    assert READABLE in str(error.value)
    assert not any(advice in str(error.value) for advice in ("mend", "delete", "\n"))


@pytest.mark.parametrize("rest", [b"", b"\n" + lines(batch())])
def test_a_cut_off_first_line_is_damage_and_not_a_format(tmp_path, rest):
    (tmp_path / "a.json").write_bytes(lines(batch())[:-40] + rest)
    with pytest.raises(UserError, match="line 1: broken JSON"):
        read_episodes(str(tmp_path / "a.json"))
