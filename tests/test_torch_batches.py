"""What to_torch makes of lists and mappings, and on which thread."""

import pickle
import threading
from collections import UserDict
from collections.abc import Mapping
from types import MappingProxyType

import numpy as np
import pytest
import torch
from scripts import run_code

import feedframe as ff

LISTS = [[n] * (n % 3) for n in range(12)]
TWO_LEVELS = [[[1], [2, 3]], [], None, [[], [4, 5, 6]]]
THREE_LEVELS = [[[[1], []], [[2, 3]]], [], [[[4]]], [[]]]


def lists(**options):
    return ff.from_arrays({"r": LISTS}).batches(2, **options)


def plain(value):
    if isinstance(value, ff.RaggedArray):
        return value.to_list()
    return [row.tolist() for row in value.unbind()] if getattr(value, "is_nested", False) else value.tolist()


@pytest.mark.parametrize("rows", [TWO_LEVELS, THREE_LEVELS])
@pytest.mark.parametrize(("framework", "inference"), [("to_torch", False), ("to_torch", True), ("to_jax", False)])
def test_lists_of_lists_read_as_they_do_in_numpy(rows, framework, inference):
    loader = ff.from_arrays({"x": rows}).batches(4).map(lambda batch: batch["x"])
    with torch.inference_mode(inference):
        (host,), (held,) = loader, getattr(loader, framework)()
        assert held.to_list() == rows
        assert [plain(held[row]) for row in range(-4, 4)] == [row or [] for row in rows * 2]
        for part in (slice(None), slice(1, None), slice(2, 2), slice(-1, None)):
            assert held[part].to_list() == rows[part]
            assert held[part].to_padded(-1, 3).tolist() == host[part].to_padded(-1, 3).tolist()
        assert plain(held[1:][2]) == rows[3]


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_lists_arrive_under_inference_mode(device):
    with torch.inference_mode():
        shapes = [tuple((batch["r"] * 2).values().shape) for batch in lists().to_torch(device)]
    assert shapes == [(1,), (2,), (3,)] * 2


def test_tensors_can_be_moved_by_a_second_to_torch():
    (batch,) = ff.from_arrays({"r": LISTS[:4], "rr": TWO_LEVELS}).batches(4).to_torch().to_torch("meta")
    assert batch["r"].is_meta and batch["rr"].values.is_meta and batch["rr"].offsets.tolist() == [0, 2, 2, 2, 4]


def test_a_later_map_gets_jagged_tensors_and_its_usual_generator():
    def draw(batch, generator):
        return plain(batch["r"]), generator.random()

    assert list(lists().to_torch().map(draw, rng=True)) == list(lists().map(draw, rng=True))
    assert set(lists().to_torch().map(lambda batch: batch["r"].layout)) == {torch.jagged}


def test_a_later_map_stays_on_the_workers_if_there_are_no_lists():
    loader = lists(pad={"r": 0}).to_torch().map(lambda batch: threading.current_thread())
    assert threading.current_thread() not in set(loader)


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_an_error_on_the_callers_thread_comes_at_its_batch_and_leaves_the_state(device):
    def fail(batch):
        return 1 // (int(batch["n"][0]) - 6)

    frame = ff.from_arrays({"r": LISTS, "n": [str(n) for n in range(12)]})
    loader, seen = frame.batches(2).to_torch(device).map(fail), []
    with pytest.raises(ZeroDivisionError):
        seen.extend(loader)
    resumed = frame.batches(2)
    resumed.load_state_dict(loader.state_dict())
    assert len(seen) == 3 and next(iter(resumed))["n"].tolist() == ["6", "7"]


@pytest.mark.parametrize("framework", ["to_torch", "to_jax"])
def test_a_loader_that_has_run_can_be_pickled(framework):
    loader = getattr(lists(shuffle=True), framework)()
    first = [plain(batch["r"]) for batch in loader]
    copied = pickle.loads(pickle.dumps(loader))
    assert [plain(batch["r"]) for batch in copied] == [plain(batch["r"]) for batch in loader] != first


def test_workers_convert_lists_while_a_step_is_being_compiled():
    code = """
        import threading, torch
        from torch.fx._symbolic_trace import is_fx_tracing

        tracing, converted, overlapped = threading.Event(), threading.Event(), []

        def hold(batch):
            if batch["n"][0] == 40:
                overlapped.append(tracing.wait(100))
            elif batch["n"][0] == 41:  # on the one worker, so the batch before has been converted
                converted.set()
            return batch

        def backend(graph, inputs):
            def traced(x):
                tracing.set()
                overlapped.append(converted.wait(100) and is_fx_tracing())
                return x + 1

            torch.fx.experimental.proxy_tensor.make_fx(traced)(torch.ones(1))
            return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

        step = torch.compile(lambda x: x * 2, backend=backend, fullgraph=True)
        frame = ff.from_arrays({"n": [0, 40, 41], "r": [[1], [2, 3], [4]]})
        # With map_batches, each batch is a job of its own, so the first does not wait for the rest.
        loader = frame.map_batches(dict, schema=frame.schema).batches(1, threads=1).map(hold).to_torch()
        print([(step(batch["n"]).item(), batch["r"].values().tolist()) for batch in loader], overlapped)
    """
    assert run_code(code).strip() == "[(0, [1]), (80, [2, 3]), (82, [4])] [True, True]"


def test_a_tokenizers_result_keeps_its_methods():
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import BatchEncoding, PreTrainedTokenizerFast

    words = Tokenizer(models.WordLevel({"_": 0, "a": 1, "b": 2}, "_"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, pad_token="_")
    texts = ff.from_arrays({"text": ["a b", "b"]}).batches(2)
    (batch,) = texts.map(lambda batch: tokenizer(list(batch["text"]), padding=True, return_tensors="np")).to_torch()
    assert isinstance(batch, BatchEncoding) and batch.word_ids(1) == [0, None]
    assert torch.equal(batch.input_ids, torch.tensor([[1, 2], [2, 0]]))


class Pair(Mapping):
    def __init__(self, x, r):
        self.fields = {"x": x, "r": r}

    def __getitem__(self, key):
        return self.fields[key]

    def __iter__(self):
        return iter(self.fields)

    def __len__(self):
        return 2


@pytest.mark.parametrize(
    ("make", "kind"), [(UserDict, UserDict), (MappingProxyType, MappingProxyType), (lambda batch: Pair(**batch), dict)]
)
def test_any_mapping_is_converted_and_the_original_is_left(make, kind):
    original, settings = make({"x": np.arange(2), "r": ff.RaggedArray([1], [0, 1])}), Pair(1, ["a"])
    batch, passed = next(iter(lists().map(lambda _: (original, settings)).to_torch()))
    assert type(batch) is kind and torch.is_tensor(batch["x"]) and batch["r"].layout == torch.jagged
    assert isinstance(original["x"], np.ndarray) and passed is settings
