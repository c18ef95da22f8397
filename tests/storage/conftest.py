"""Places to mirror to, and a run at several stages."""

import shutil
import uuid
from pathlib import Path

import boto3
import fsspec
import pytest
from fsspec.implementations.local import LocalFileSystem
from moto.server import ThreadedMotoServer

import rlhf_ray
from rlhf_ray import Run
from tests.support import small


class Share(fsspec.AbstractFileSystem):
    """Like SMB, it writes in place and won't rename over a file. `spy` hears of each step."""

    protocol = "share"
    root_marker = "/"
    disk = LocalFileSystem()
    ls, info, makedirs, mkdirs, rm_file = (
        staticmethod(getattr(LocalFileSystem(), name))
        for name in ("ls", "info", "makedirs", "mkdirs", "rm_file")
    )
    spy = staticmethod(lambda step, path: None)

    def _open(self, path, mode="rb", **_):
        file = self.disk.open(path, mode)
        try:
            self.spy(mode, path)  # a file opened for writing is empty by now
        except BaseException:
            file.close()
            raise
        return file

    def mv(self, old, new):
        self.spy("mv", new)
        if Path(old).exists() and Path(new).exists():
            raise OSError("name collision")
        Path(old).rename(new)


fsspec.register_implementation("share", Share, clobber=True)


@pytest.fixture
def spy(monkeypatch):
    return lambda function: monkeypatch.setattr(Share, "spy", staticmethod(function))


@pytest.fixture(scope="module")
def s3():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.get_host_and_port()[1]}")
        patch.setenv("AWS_ACCESS_KEY_ID", "test")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "test")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        client = boto3.client("s3")
        client.create_bucket(Bucket="mirrors")
        # fsspec would reuse a file system that points at another test's server.
        fsspec.get_filesystem_class("s3").clear_instance_cache()
        yield client
        fsspec.get_filesystem_class("s3").clear_instance_cache()
    server.stop()


@pytest.fixture(scope="module")
def stages(ray_cluster, tmp_path_factory):
    """One run at 1,500 steps and at 3,000, and a copy that went its own way to 4,000."""
    folder = tmp_path_factory.mktemp("stages")
    rlhf_ray.train(small(out=folder / "early", keep_checkpoints=1, eval_interval=500))
    for name, changes in (("late", {"steps": 3_000}), ("other", {"steps": 4_000, "gamma": 0.5})):
        rlhf_ray.resume(shutil.copytree(folder / "early", folder / name), **changes)
    rlhf_ray.resume(folder / "other", steps=4_100)
    return folder


@pytest.fixture
def copy_of(stages, tmp_path):
    def copy(source):
        source = stages / source if isinstance(source, str) else source.path
        return Run(shutil.copytree(source, tmp_path / uuid.uuid4().hex))

    return copy


@pytest.fixture
def uri(tmp_path):
    return f"share://{tmp_path}/mirror"
