from itertools import islice

import numpy as np
import pytest
import scipy.sparse
from scripts import free_port, run_code

import feedframe as ff

DENSE = [[0, 1.5, 0], [0, 0, 0], [2.5, 0, 3.5]]
LISTS, NESTED = [[1, 2], [], [3]], [[[1], [2, 3]], [], [[]]]


@pytest.fixture
def loader():
    sparse = scipy.sparse.csr_array(np.array(DENSE, "f4"))
    columns = {"n": [1, 2, 3], "s": ["a", "b", "é"], "r": LISTS, "rr": NESTED, "words": [["x"], [], []], "v": sparse}
    return ff.from_arrays(columns).batches(3)


def test_importing_feedframe_imports_no_framework():
    heavy = "torch", "jax", "tensorflow", "pandas", "scipy", "fsspec", "rich", "google.protobuf"
    assert run_code(f"print([name for name in {heavy} if name in sys.modules])").strip() == "[]"


@pytest.mark.filterwarnings("ignore:Sparse CSR")
def test_torch_gets_its_own_types(loader):
    import torch

    (batch,) = loader.to_torch()
    assert batch["n"].dtype == torch.int64 and batch["n"].tolist() == [1, 2, 3]
    assert batch["r"].layout == torch.jagged and [row.tolist() for row in batch["r"].unbind()] == LISTS
    assert batch["rr"].values.layout == torch.jagged and batch["rr"].offsets.tolist() == [0, 2, 2, 3]
    assert batch["v"].layout == torch.sparse_csr and batch["v"].to_dense().tolist() == DENSE
    assert batch["s"].tolist() == ["a", "b", "é"] and batch["words"].to_list() == [["x"], [], []]


def test_torch_shares_the_batchs_memory_and_follows_a_map(loader):
    ((tensor, [address]),) = loader.map(lambda batch: (batch["n"], [batch["n"].ctypes.data])).to_torch()
    assert tensor.data_ptr() == address
    assert next(iter(loader.map(lambda batch: batch["n"]).to_torch("meta"))).is_meta


def test_a_dataloader_with_workers_raises_and_without_them_works():
    from torch.utils.data import DataLoader

    loader = ff.from_arrays({"n": np.arange(6)}).batches(4)
    assert [batch["n"].tolist() for batch in DataLoader(loader, batch_size=None)] == [[0, 1, 2, 3], [4, 5]]
    for context in ("fork", "spawn"):
        code = f"""
            loader = ff.from_arrays(np.arange(6)).batches(4).to_torch()
            from torch.utils.data import DataLoader
            try:
                print(list(DataLoader(loader, batch_size=None, num_workers=2, multiprocessing_context="{context}")))
            except ff.FeedframeError as error:
                print(error)
        """
        assert "2 workers would deliver every row" in run_code(code)


def test_jax_gets_its_own_types(loader):
    import jax

    (batch,) = loader.to_jax()
    assert isinstance(batch["n"], jax.Array) and batch["n"].tolist() == [1, 2, 3]
    assert batch["v"].todense().tolist() == DENSE
    assert batch["rr"].to_list() == NESTED and batch["s"].tolist() == ["a", "b", "é"]
    assert jax.jit(lambda lists: lists.values.sum())(batch["r"]) == 6


@pytest.mark.parametrize("values", [[1, 2**31], [0.5, 0.1], [[1], [2, 2**40]]])
def test_jax_refuses_to_narrow_a_value_that_would_change(values):
    with pytest.raises(ff.DataError, match=r"Column 'x' holds .*jax_enable_x64"):
        list(ff.from_arrays({"x": values}).batches(2).to_jax())


def test_auto_finds_jaxs_processes():
    code = f"""
        import jax
        address = "127.0.0.1:{free_port()}"
        jax.distributed.initialize(address, 1, 0, None, "deactivate", coordinator_bind_address=address)
        print(len(ff.from_arrays(np.arange(6)).batches(2, shard="auto")))
    """
    assert run_code(code).strip() == "3"


@pytest.mark.parametrize("mapped", [False, True])
def test_tensorflow_gets_its_own_types(tf, loader, mapped):
    dataset = (loader.map(dict) if mapped else loader).to_tensorflow()
    assert dataset.cardinality() == 1
    (batch,) = dataset
    assert batch["n"].numpy().tolist() == [1, 2, 3] and batch["s"].numpy().tolist() == [b"a", b"b", "é".encode()]
    assert (batch["r"].to_list(), batch["rr"].to_list(), batch["words"].to_list()) == (LISTS, NESTED, [[b"x"], [], []])
    assert tf.sparse.to_dense(batch["v"]).numpy().tolist() == DENSE


def test_a_dataset_runs_its_loaders_epochs_and_resumes(tf):
    def make():
        return ff.from_arrays({"r": [[n] * (n % 3) for n in range(50)]}).batches(
            8, shuffle=True, pad={"r": -1}, last="fill"
        )

    def lists(batches):
        return [np.asarray(batch["r"]).tolist() for batch in batches]

    plain, wrapped = make(), make()
    dataset = wrapped.to_tensorflow()
    first, second = lists(plain), lists(plain)
    assert [lists(dataset), lists(islice(dataset, 3))] == [first, second[:3]]
    resumed = make()
    resumed.load_state_dict(wrapped.state_dict(steps=3))
    assert lists(resumed.to_tensorflow()) == second[3:]


def test_tensorflow_does_not_cast_a_later_batch_to_the_first_ones_dtype(tf):
    loader = ff.from_arrays({"y": np.arange(6)}).batches(1).map(lambda b: b["y"] if b["y"][0] < 5 else b["y"] / 2)
    with pytest.raises(tf.errors.UnknownError, match="returned float64 where it first returned int64"):
        list(loader.to_tensorflow())
