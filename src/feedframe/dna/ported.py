"""The helpers that programs written for the original `dnarecords` package call."""

from __future__ import annotations

import os
import tempfile
from types import ModuleType
from typing import TYPE_CHECKING

from feedframe.dna import folders
from feedframe.extras import require
from feedframe.io.paths import Path

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


class DNARecordsUtils:
    """The helpers of the original `dnarecords` package, so that its programs run. None of them fetches a jar.

    >>> from feedframe.dna import DNARecordsUtils
    >>> ff.read_parquet(DNARecordsUtils.dnarecords_tree("genotypes")["skeys"]).count()
    3
    """

    @staticmethod
    def dnarecords_tree(dnarecords_path: Path) -> dict[str, str]:
        """The path of each of the fourteen folders of a dataset at `dnarecords_path`, whether written or not.

        >>> from feedframe.dna import DNARecordsUtils
        >>> DNARecordsUtils.dnarecords_tree("genotypes")["swrec"]
        'genotypes/data/swrec'
        """
        root = os.fspath(dnarecords_path)
        return {key: f"{root}/{folders.folder_of(key)}" for key in (*folders.DATA_KEYS, *folders.META_KEYS)}

    @staticmethod
    def spark_session() -> SparkSession:
        """The active SparkSession, or a new one, with the format "tfrecord" added.

        >>> from feedframe.dna import DNARecordsUtils
        >>> import os
        >>> folder = DNARecordsUtils.dnarecords_tree(os.path.abspath("genotypes"))["swrec"]
        >>> DNARecordsUtils.spark_session().read.format("tfrecord").load(folder).count()
        3
        """
        session = require("pyspark.sql", "spark").SparkSession.builder.getOrCreate()
        from feedframe.spark import register

        register(session)
        return session

    @staticmethod
    def init_hail() -> ModuleType:
        """The `hail` module, started. Install it yourself: nothing else here needs it.

        >>> from feedframe.dna import DNARecordsUtils
        >>> DNARecordsUtils.init_hail()
        Traceback (most recent call last):
        ModuleNotFoundError: No module named 'hail'
        """
        import hail

        hail.init(idempotent=True, log=os.path.join(tempfile.gettempdir(), "hail.log"))
        return hail
