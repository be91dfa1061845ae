"""A private, unchanging copy of a user's tokenizer, under `tokenizers` 0.2x or 1.x."""

from __future__ import annotations

import contextlib
import hashlib
import io
import json
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from feedframe.columns.rows import empty
from feedframe.errors import SchemaError, reason_of
from feedframe.expr.tree import Held
from feedframe.extras import require

# Saved states hold the ids of these, so they never change.
_PROBES = (
    "",
    "a",
    "The QUICK brown fox isn't 1234567 years old, e.g. (x_y+z)=3.14!?",
    "  two  spaces,\ta tab\nand\r\n\nlines ",
    "Caf\u00e9 cafe\u0301 \ufb01 \uff21 \u00df \u041c\u0438\u0440 \u4e2d\u6587 \U0001f600",
)
_ADDED_TOKEN = ("id", "content", "single_word", "lstrip", "rstrip", "normalized", "special")
_MOST_UNUSED_IDS = 1 << 20  # the library takes memory for each, and aborts the process if it gets none

_copies: WeakValueDictionary[tuple[str, bool], TokenizerCopy] = WeakValueDictionary()  # one serves many corpora


@contextlib.contextmanager
def _library_errors(problem: str, remedy: str = "") -> Iterator[None]:
    """It raises nothing narrower than Exception, and its panics are not even that."""
    try:
        yield
    except BaseException as error:
        if isinstance(error, SchemaError) or not (isinstance(error, Exception) or "Panic" in type(error).__name__):
            raise
        raise SchemaError(f"{problem}: {reason_of(error)}.{remedy}") from None


def _refuse_far_ids(description: dict[str, Any]) -> None:
    vocabulary = description["model"]["vocab"]
    ids = [*(vocabulary.values() if isinstance(vocabulary, dict) else range(len(vocabulary)))]
    ids += [token["id"] for token in description["added_tokens"]]
    if max(ids, default=0) >= len(ids) + _MOST_UNUSED_IDS:
        raise SchemaError(f"The tokenizer has {len(ids):,} tokens but the id {max(ids):,}. Number them from 0.")


class TokenizerCopy(Held):
    def __init__(self, text: str, splits_special_tokens: bool) -> None:
        library = require("tokenizers")
        self.json, self.splits_special_tokens = text, splits_special_tokens
        self._compiled = hasattr(library.Tokenizer, "compile")
        self.call_bytes = 4 << 20 if self._compiled else 1 << 20  # of text; 0.2x takes many times that to encode it
        self._encode: Callable[..., list[Any]]
        with _library_errors(f"tokenizers {library.__version__} cannot load it"):
            _refuse_far_ids(json.loads(text))
            tokenizer = library.Tokenizer.from_str(text)
            description = json.loads(tokenizer.to_str())
            _refuse_sampling(description["model"].get("dropout"))
            if self._compiled:
                tokenizer.padding = tokenizer.truncation = None
                tokenizer = tokenizer.compile()
                self._encode = partial(tokenizer.encode_batch, encode_special_tokens=splits_special_tokens)
            else:
                tokenizer.no_padding()
                tokenizer.no_truncation()
                self._encode = tokenizer.encode_batch_fast
            vocabulary = sorted((number, token) for token, number in tokenizer.get_vocab().items())
            self.fingerprint = self._fingerprint(tokenizer, description, vocabulary)
        self.vocabulary_hash = hash(frozenset((token, number) for number, token in vocabulary))
        self._text = f"<{description['model']['type']} of {len(vocabulary):,} tokens>"
        if not self._compiled:  # only now, so that both versions have answered the probes without it
            tokenizer.encode_special_tokens = splits_special_tokens
        # Transformers leaves the truncation and padding of its last call in there.
        self.identity = _hash(description | {"truncation": None, "padding": None}, splits_special_tokens)
        self.cache_key = self.identity, library.__version__

    def _fingerprint(self, tokenizer: Any, description: dict[str, Any], vocabulary: list[tuple[int, str]]) -> str:
        """The library's versions write its tables alike, and all else differently: that is known by what it does."""
        model = description["model"]
        merges = list(dict.fromkeys(map(tuple, model.get("merges", ()))))
        scores = np.array([score for _, score in model["vocab"]] if model["type"] == "Unigram" else [], "f4").tolist()
        added = sorted([token[key] for key in _ADDED_TOKEN] for token in description["added_tokens"])
        words = " ".join(token for _, token in vocabulary[:: len(vocabulary) // 64 + 1])
        answers = [_answer(tokenizer, text) for text in (*_PROBES, words, words.upper())]
        return _hash(model["type"], vocabulary, merges, scores, added, answers, self.splits_special_tokens)

    def encode(self, texts: list[str], add_special_tokens: bool) -> tuple[np.ndarray, np.ndarray]:
        """The ids end to end, and how many each text has."""
        encodings = self._encode(texts, add_special_tokens=add_special_tokens)
        lengths = np.fromiter(map(len, encodings), np.int64, len(texts))
        total = int(lengths.sum())
        if self._compiled and total > 24 * len(texts):  # an array costs as much to make as that many Python integers
            ids, joined = empty((total,), np.int32), io.BytesIO()
            # np.concatenate would give up the GIL for each text, and have to win it back.
            arrays: Iterator[Any] = map(np.from_dlpack, map(attrgetter("ids_dlpack"), encodings))
            joined.writelines(arrays)
            ids[:] = np.frombuffer(joined.getbuffer(), np.int64)
            return ids, lengths
        return np.fromiter(chain.from_iterable(map(attrgetter("ids"), encodings)), np.int32, total), lengths

    def __reduce__(self) -> tuple[Any, ...]:
        return copy_from_json, (self.json, self.splits_special_tokens)

    def __repr__(self) -> str:
        return self._text


def _answer(tokenizer: Any, text: str) -> list[int] | None:
    try:
        return tokenizer.encode(text).ids  # a batch would start the library's threads, which do not survive a fork
    except Exception:  # as when it has no token for unknown words
        return None


def _hash(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def _refuse_sampling(rate: float | None) -> None:
    if rate:
        raise SchemaError(
            "The tokenizer draws its pieces at random, so a text would not give the same ids twice. Make it without "
            "dropout or alpha, or call it yourself in the loader's map."
        )


def copy_from_json(text: str, splits_special_tokens: bool) -> TokenizerCopy:
    key = hashlib.sha256(text.encode()).hexdigest(), splits_special_tokens
    return _copies.get(key) or _copies.setdefault(key, TokenizerCopy(text, splits_special_tokens))


def copy_of(tokenizer: Any) -> TokenizerCopy:
    if isinstance(tokenizer, TokenizerCopy):
        return tokenizer
    library, backend = require("tokenizers"), getattr(tokenizer, "backend_tokenizer", tokenizer)
    # The JSON lacks this. Transformers sets it on its backend before each call, so there it may be stale.
    splits = bool(getattr(tokenizer, "split_special_tokens", getattr(backend, "encode_special_tokens", False)))
    if isinstance(backend, getattr(library, "CompiledTokenizer", ())):
        reduced: Any = backend.__reduce__()  # only its pickle gives its JSON
        return copy_from_json(reduced[1][0].decode(), splits)
    if not isinstance(backend, library.Tokenizer):
        raise SchemaError(
            f"tokenize takes a tokenizers.Tokenizer, or a Transformers tokenizer that wraps one, not a "
            f"{type(tokenizer).__name__}. Load one by name with tokenizers.Tokenizer.from_pretrained, or call "
            "another kind through ff.apply."
        )
    _refuse_sampling(getattr(backend.model, "alpha", None))  # a Unigram's, which the JSON lacks too
    with _library_errors("The tokenizer cannot be copied", " Call it through ff.apply."):
        text = backend.to_str()
    copy = copy_from_json(text, splits)
    # 1.x has no such method, and loses no token.
    if hasattr(backend, "get_vocab") and copy.vocabulary_hash != hash(frozenset(backend.get_vocab().items())):
        raise SchemaError(
            "The tokenizer has other ids once it is saved and loaded, as when two tokens share an id, or some were "
            "added before it was trained. Give each token an id of its own, or call it through ff.apply."
        )
    return copy
