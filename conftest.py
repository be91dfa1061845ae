"""What the tests in tests/ and the examples in the docstrings both need."""

import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import feedframe as ff

os.environ.update(
    TF_CPP_MIN_LOG_LEVEL="3",
    JAX_PLATFORMS="cpu",
    AWS_EC2_METADATA_DISABLED="true",
    NO_GCE_CHECK="true",
    SPARK_LOCAL_IP="127.0.0.1",
    GLOO_SOCKET_IFNAME="lo" if Path("/sys/class/net/lo").exists() else "lo0",
)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["FEEDFRAME_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="module")
def spark():
    if not shutil.which("java"):
        pytest.skip("Spark needs Java")
    from pyspark.sql import SparkSession

    import feedframe.spark

    os.environ["PYSPARK_PYTHON"] = sys.executable
    builder = SparkSession.builder.master("local[2, 2]")  # two threads, and two attempts at each task
    settings = {
        "driver.bindAddress": "127.0.0.1",
        "driver.host": "127.0.0.1",
        "ui.enabled": "false",
        "sql.shuffle.partitions": "2",
    }
    session = builder.config(map={f"spark.{key}": value for key, value in settings.items()}).getOrCreate()
    feedframe.spark.register(session)
    yield session
    session.stop()


@pytest.fixture(scope="session")
def original_example_files(tmp_path_factory):
    from example_files import write_example_files

    write_example_files(folder := tmp_path_factory.mktemp("examples"))
    return folder


@pytest.fixture
def example_files(original_example_files, tmp_path, monkeypatch):
    """Works in a folder of made-up files."""
    monkeypatch.chdir(shutil.copytree(original_example_files, tmp_path / "work"))


@pytest.fixture(autouse=True)
def as_a_user(request):
    """A docstring's example sees `ff`, `np`, `spark` if it says so, and none of its module's own names."""
    if isinstance(request.node, pytest.DoctestItem):
        doctest = request.node.dtest
        doctest.globs.clear()
        doctest.globs.update(__name__="__main__", ff=ff, np=np)
        request.getfixturevalue("example_files")
        if any(re.search("spark", example.source, re.I) for example in doctest.examples):
            doctest.globs["spark"] = request.getfixturevalue("spark")
