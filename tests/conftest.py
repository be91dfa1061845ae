import os
import shutil
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ.update(
    TF_CPP_MIN_LOG_LEVEL="3",
    JAX_PLATFORMS="cpu",
    AWS_EC2_METADATA_DISABLED="true",
    NO_GCE_CHECK="true",
    SPARK_LOCAL_IP="127.0.0.1",
    GLOO_SOCKET_IFNAME="lo" if Path("/sys/class/net/lo").exists() else "lo0",
)
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["FEEDFRAME_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDFRAME_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def tf():
    import tensorflow

    return tensorflow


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
