"""`tokenize` against the library itself. The last test runs this file again under `tokenizers` 1.x."""

import json
import multiprocessing
import os
import pickle
import random
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tokenizers
from public_data import ROOT
from scripts import run_code, run_python
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

import feedframe as ff
from feedframe.expr import tokens
from feedframe.expr.tokenizer_copy import TokenizerCopy

TRAINED = os.environ.get("TRAINED_TOKENIZERS")  # 1.x has no trainers
only_old = pytest.mark.skipif(bool(TRAINED), reason="needs tokenizers 0.2x")
KINDS = ["gpt2", "bert", "t5", "llama"]
SPECIAL = ["<unk>", "<s>", "</s>"]

_rng = random.Random(0)
_WORDS = ["".join(_rng.choices("abcdeéfgHIJ12,'中", k=_rng.randint(1, 7))) for _ in range(300)]
TEXTS = ["", " ", "a <s> b</s>", "\0 \n😀", *(" ".join(_rng.choices(_WORDS, k=_rng.randrange(60))) for _ in range(60))]


def train(kind):
    from tokenizers import trainers

    options = {"vocab_size": 400, "special_tokens": SPECIAL, "show_progress": False}
    if kind == "gpt2":
        tokenizer = Tokenizer(models.BPE())
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        trainer = trainers.BpeTrainer(initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), **options)
    elif kind == "bert":
        tokenizer, trainer = Tokenizer(models.WordPiece(unk_token="<unk>")), trainers.WordPieceTrainer(**options)
        tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    elif kind == "t5":
        tokenizer, trainer = Tokenizer(models.Unigram()), trainers.UnigramTrainer(unk_token="<unk>", **options)
        tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.NFKC(), pre_tokenizers.Metaspace()
    else:
        tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True))
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
        pieces = [*SPECIAL, *(f"<0x{byte:02X}>" for byte in range(256))]
        trainer = trainers.BpeTrainer(**options | {"special_tokens": pieces})
    tokenizer.train_from_iterator(TEXTS[4:], trainer)
    if single := {"bert": "<s> $A </s>", "t5": "$A </s>", "llama": "<s> $A"}.get(kind):
        tokenizer.post_processor = processors.TemplateProcessing(single, special_tokens=[("<s>", 1), ("</s>", 2)])
    return tokenizer


def frame_of(tokenizer, texts=TEXTS, **options):
    return ff.from_arrays({"text": texts}).select(ids=ff.col("text").tokenize(tokenizer, **options))


def ids_of(frame):
    return frame.to_arrow()["ids"].to_pylist()


def expected(tokenizer, texts=TEXTS, **options):
    ready = tokenizer.compile() if TRAINED else tokenizer
    return [None if text is None else ready.encode(text, **options).ids for text in texts]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Each tokenizer, and a state after one batch."""
    if TRAINED:
        assert tokenizers.__version__.startswith("1.")
        return Path(TRAINED)
    folder = tmp_path_factory.mktemp("tokenizers")
    for kind in KINDS:
        train(kind).save(str(folder / kind))
        next(iter(loader := frame_of(Tokenizer.from_file(str(folder / kind))).batches(8)))
        (folder / f"{kind}.state").write_text(json.dumps(loader.state_dict()))
    return folder


@pytest.fixture
def load(folder):
    return lambda kind="bert", **changes: Tokenizer.from_str(
        json.dumps(json.loads((folder / kind).read_text()) | changes)
    )


@pytest.mark.parametrize("special", [True, False])
@pytest.mark.parametrize("kind", KINDS)
def test_the_ids_are_the_librarys(load, kind, special, monkeypatch):
    wanted = expected(load(kind), texts := [None, *TEXTS, None], add_special_tokens=special)
    frame = frame_of(load(kind), texts, add_special_tokens=special)
    assert frame.schema == {"ids": ff.Ragged("int32")} and ids_of(frame) == wanted
    assert [row for batch in frame.batches(3) for row in batch["ids"].to_list()] == wanted
    monkeypatch.setattr(tokens, "_TEXT_BYTES", 1 << 20)  # so that it takes many calls
    assert ids_of(frame) == wanted


@pytest.mark.parametrize(
    ("rows", "type_"),
    [
        ([["ab c", None, ""], None, [], ["d"]], pa.list_(pa.string())),
        ([["ab", "c"], ["", None]], pa.list_(pa.string(), 2)),
        ([[["ab", "c"]], [], [["d", "e"], ["f", "g"]]], pa.list_(pa.list_(pa.string(), 2))),
        (["é中".encode(), None, b""], pa.binary()),
        ([None, None], pa.string()),
        ([[], []], pa.list_(pa.string())),
        ([], pa.string()),
    ],
)
def test_text_in_any_shape(load, rows, type_):
    def oracle(item):
        if isinstance(item, list):
            return list(map(oracle, item))
        return expected(load(), [item.decode() if isinstance(item, bytes) else item])[0]

    assert ids_of(frame_of(load(), pa.array(rows, type_))) == oracle(rows)


def test_a_text_that_fails_is_named_or_skipped(load, tmp_path):
    with pytest.raises(ff.DataError, match=r"row 1, column 'ids'.*not UTF-8"):
        frame_of(load(), [b"a", b"\xff"]).collect()
    strict = Tokenizer(models.WordLevel({"a": 0}, unk_token="absent"))
    with pytest.raises(ff.DataError, match="row 2, column 'ids': 'b' cannot be tokenized"):
        frame_of(strict, [["a", None], None, ["a", "b", "c"]]).collect()
    (tmp_path / "a.csv").write_text("text\na\nb\na\n")
    with pytest.warns(ff.FeedframeWarning, match="line 3"):
        frame = ff.read_csv(tmp_path / "a.csv", on_error="skip").select(ids=ff.col("text").tokenize(strict))
        assert [batch["ids"].to_list() for batch in frame.batches(3)] == [[[0], [0]]]


def test_the_copy_is_private_and_neither_cuts_nor_pads(load):
    truncation = {"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0}
    padding = {"strategy": {"Fixed": 9}, "direction": "Right", "pad_id": 0, "pad_type_id": 0, "pad_token": "<unk>"}
    tokenizer = load(truncation=truncation, padding=padding)
    frame = frame_of(tokenizer)
    assert set(map(len, expected(tokenizer))) == {9}
    tokenizer.add_tokens(["a"])
    assert ids_of(frame) == ids_of(pickle.loads(pickle.dumps(frame))) == expected(load())
    assert frame.batches(1).state_dict() == frame_of(load()).batches(1).state_dict()


@pytest.mark.parametrize("kind", KINDS)
def test_a_state_loads_under_either_version_but_not_with_another_tokenizer(folder, load, kind):
    state = json.loads((folder / f"{kind}.state").read_text())
    (loader := frame_of(load(kind).compile() if TRAINED else load(kind)).batches(8)).load_state_dict(state)
    assert next(iter(loader))["ids"].to_list() == expected(load(kind))[8:16]
    (longer := load(kind)).add_tokens(["new"])
    others = [longer, load(kind, normalizer={"type": "Lowercase"})]
    for frame in [*map(frame_of, others), frame_of(load(kind), add_special_tokens=False)]:
        with pytest.raises(ff.FeedframeError, match="state"):
            frame.batches(8).load_state_dict(state)


def test_a_difference_that_the_fingerprint_misses_is_neither_merged_nor_cached(load, tmp_path, monkeypatch):
    rare = {"type": "Replace", "pattern": {"String": "§"}, "content": "a b c d"}
    one, other = (ff.col("text").tokenize(load("gpt2", normalizer=each)) for each in (None, rare))
    assert one._digest == other._digest
    pq.write_table(pa.table({"text": ["§", "a"]}), path := tmp_path / "a.parquet")
    assert ff.read_parquet(path).select(more=other.len() > one.len()).collect()["more"].tolist() == [True, False]
    assert [ff.read_parquet(path).filter(ids.len() > 2).count() for ids in (one, other)] == [0, 1]

    def cache_key():
        return ff.read_parquet(path).select(ids=ff.col("text").tokenize(TokenizerCopy(text, False)))._plan.cache_key()

    text = load().to_str()
    before = cache_key()
    assert before and before == cache_key()
    monkeypatch.setattr(tokenizers, "__version__", "9")
    assert cache_key() != before


def test_a_fit_saves_the_tokenizer(load, tmp_path):
    frame, ids = ff.from_arrays({"text": TEXTS}), ff.col("text").tokenize(load())
    ff.fit.Fitted.fit(frame, n=ff.fit.standardize(ids.len())).save(tmp_path / "fit.json")
    fitted, lengths = ff.fit.Fitted.load(tmp_path / "fit.json"), np.array(list(map(len, expected(load()))))
    np.testing.assert_allclose(frame.select(fitted).collect()["n"], (lengths - lengths.mean()) / lengths.std(), 1e-5)
    assert len(repr(fitted)) < 200 and "tokenizer=<WordPiece of 400 tokens>" in repr(ids)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_after_a_fork(load):
    wanted, context = ids_of(frame := frame_of(load(), TEXTS * 20)), multiprocessing.get_context("fork")
    (child := context.Process(target=lambda: os._exit(ids_of(frame) != wanted), daemon=True)).start()
    child.join(60)
    assert child.exitcode == 0


@only_old
def test_writing_the_expression_starts_no_thread_that_a_fork_would_miss(folder):
    code = """
    import os, signal, tokenizers
    ids = ff.col("text").tokenize(tokenizers.Tokenizer.from_file(sys.argv[1]))
    if not os.fork():
        signal.alarm(30)
        os._exit(len(ff.from_arrays({"text": ["a"] * 99}).select(ids=ids).collect()["ids"]))
    print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert run_code(code, folder / "bert", env=os.environ | {"TOKENIZERS_PARALLELISM": "true"}) == "99\n"


def test_special_tokens_may_be_split(load):
    ids = ids_of(frame_of(SimpleNamespace(backend_tokenizer=load("gpt2"), split_special_tokens=True), ["<s>"]))
    assert ids == expected(load("gpt2", added_tokens=[]), ["<s>"]) != [[1]]


def test_refusals(load):
    with pytest.raises(ff.SchemaError, match=r"not a str.*from_pretrained"):
        frame_of("gpt2")
    with pytest.raises(ff.SchemaError, match="needs text"):
        frame_of(load(), [1])
    with pytest.raises(ff.SchemaError, match="at random"):
        frame_of(Tokenizer(models.BPE({"a": 0, "aa": 1}, [("a", "a")], dropout=0.1)))
    assert ids_of(frame_of(Tokenizer(models.WordLevel({"dropout": 1}, unk_token="dropout")), ["a"])) == [[1]]


@only_old
def test_a_tokenizer_whose_copy_would_have_other_ids_is_refused():
    from tokenizers import trainers

    (trained := Tokenizer(models.BPE())).add_tokens(["<x>"])
    trained.train_from_iterator(["aa bb"], trainers.BpeTrainer(show_progress=False))
    for tokenizer in (trained, Tokenizer(models.WordLevel({"?": 0, "a": 1, "A": 1}, unk_token="?"))):
        with pytest.raises(ff.SchemaError, match="other ids once it is saved"):
            frame_of(tokenizer)


def test_a_damaged_tokenizer_is_refused_before_the_library_runs_out_of_memory_or_panics(load):
    content = json.loads(load("bert").to_str())
    content["model"]["vocab"]["far"] = 2**22
    with pytest.raises(ff.SchemaError, match="but the id 4,194,304"):
        TokenizerCopy(json.dumps(content), False)
    content = json.loads(load("bert").to_str())
    template = [{"SpecialToken": {"id": "absent", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    content["post_processor"] = {"type": "TemplateProcessing", "single": template, "pair": [], "special_tokens": {}}
    with pytest.raises(ff.SchemaError, match="cannot load it"):
        TokenizerCopy(json.dumps(content), False)


@only_old
def test_what_the_json_lacks(load):
    (splitting := load()).encode_special_tokens = True
    assert ids_of(pickle.loads(pickle.dumps(frame_of(splitting)))) == expected(splitting) != expected(load())
    (sampling := load("t5")).model.alpha = 0.1
    with pytest.raises(ff.SchemaError, match="at random"):
        frame_of(sampling)
    (custom := load()).pre_tokenizer = pre_tokenizers.PreTokenizer.custom(object())
    with pytest.raises(ff.SchemaError, match=r"cannot be copied.*ff\.apply"):
        frame_of(custom)


@only_old
@pytest.mark.parametrize("split", [False, True])
def test_a_transformers_tokenizer_whatever_its_last_call(load, split):
    from transformers import PreTrainedTokenizerFast

    wrapper = PreTrainedTokenizerFast(tokenizer_object=load(), pad_token="<unk>", split_special_tokens=split)
    state = frame_of(wrapper).batches(1).state_dict()
    wrapper(TEXTS, truncation=True, max_length=5, padding="max_length", split_special_tokens=not split)
    frame = frame_of(wrapper)
    assert ids_of(frame) == wrapper(TEXTS)["input_ids"] and frame.batches(1).state_dict() == state


@only_old
def test_under_version_1(folder):
    library = ROOT / "build" / "tokenizers-1"
    assert library.is_dir(), "Run: make build/tokenizers-1"
    path = os.pathsep.join(filter(None, [str(library), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path, "TRAINED_TOKENIZERS": str(folder)}
    assert " passed" in run_python("-m", "pytest", "-p", "no:cacheprovider", __file__, env=environment)
