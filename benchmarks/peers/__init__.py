"""The fastest peers that we have found for each workload, tuned as their own experts would.

A peer is a function of the data's folder and a workload, and gives a function that starts a shuffled epoch.
"""

from collections.abc import Callable
from typing import NamedTuple

from peers import others, tf_data


class Peer(NamedTuple):
    start: Callable
    workloads: str
    imports: str  # which are not timed, and whose memory is not counted
    copy: str = ""  # the kind of converted copy that it reads, in place of the files
    note: str = ""


_PIXELS = "cv2 simplejpeg"
PEERS = {
    "tf.data": Peer(
        tf_data.one_stream,
        "clicks events tokens genotypes csv mix packing images augment episodes memory",
        "tensorflow",
    ),
    "tf.data by file": Peer(tf_data.by_file, "clicks events tokens genotypes csv computed", "tensorflow"),
    "Grain": Peer(others.grain, "images", f"grain {_PIXELS}"),
    "Grain on ArrayRecord": Peer(others.grain, "augment episodes", f"grain {_PIXELS}", "arrayrecord"),
    "Lance": Peer(others.lance, "episodes", f"lance {_PIXELS}", "lance"),
    "datasets": Peer(others.datasets, "parquet tokens text", "datasets", "hf"),
    "Polars": Peer(others.polars, "csv parquet text", "polars", note="all in memory"),
    "pyarrow": Peer(
        others.pyarrow,
        "csv parquet text",
        "pandas pyarrow.csv pyarrow.json pyarrow.parquet",
        note="a batch is from one piece",
    ),
    "mapped tokens": Peer(others.mapped_tokens, "packing", "pandas pyarrow", "memmap"),
    "tokenizers": Peer(others.tokenizers, "tokenize", "orjson tokenizers", "index"),
    "NumPy": Peer(others.numpy, "memory", "numpy"),
}
