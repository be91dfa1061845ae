"""States that were saved when a map was one column."""

import pyarrow as pa

import feedframe as ff


def test_a_dropped_map_keeps_its_states():
    counts = pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int64()))
    frame = ff.from_arrow(pa.table({"n": [1], "m": counts, "k": counts})).drop("k").drop("m")
    state = frame.batches(1).state_dict()
    assert (state["data"], state["plan"]) == ("b97d4838b4f55ddbace83b72", "ffb582b0ee4ce411b830786b")
