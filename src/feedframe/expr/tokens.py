"""From text to token ids."""

from __future__ import annotations

import math
from itertools import pairwise
from typing import Any, Self

import numpy as np

from feedframe.arguments import check_choice
from feedframe.columns import casting
from feedframe.columns.parts import Level, Parts, offsets_of, text_buffers
from feedframe.errors import BadRows, Fault, reason_of
from feedframe.expr.tokenizer_copy import TokenizerCopy, copy_of
from feedframe.expr.tree import Kernel, Node, expect
from feedframe.schema import ColumnType, Dense, depth_of, nested

_TEXT_BYTES = 32  # what each text counts for besides its own


def bind_tokenize(
    type_: ColumnType, *, tokenizer: TokenizerCopy, add_special_tokens: bool
) -> tuple[ColumnType, Kernel]:
    item = expect(type_, "US", "text")

    def faults(texts: list[str], rows: np.ndarray) -> list[Fault]:
        """The library does not say which text it failed on."""
        found = []
        for text, row in zip(texts, rows.tolist()):
            try:
                tokenizer.encode([text], add_special_tokens)
            except Exception as error:
                found.append(Fault(row, f"{text[:60]!r} cannot be tokenized: {reason_of(error)}."))
        return found

    def kernel(parts: Parts) -> Parts:
        array = casting.flat_arrow(casting.cast(parts, item.dtype, "str"))
        known = None if parts.known is None else parts.known.reshape(-1)
        places = np.arange(len(array)) if known is None else np.flatnonzero(known)
        array = array if known is None else array.drop_null()
        pieces, lengths = [], np.zeros(math.prod(parts.shape), np.int64)
        for start, end in _calls(text_buffers(array)[1], tokenizer.call_bytes):
            texts = array[start:end].to_numpy(zero_copy_only=False).tolist()
            try:
                ids, lengths[places[start:end]] = tokenizer.encode(texts, add_special_tokens)
            except Exception:
                if found := faults(texts, parts.rows_of_items(places[start:end] // math.prod(item.shape))):
                    raise BadRows(found) from None
                raise
            pieces.append(ids)
        axes = [Level(np.arange(math.prod(parts.shape[: n + 1]) + 1) * size) for n, size in enumerate(item.shape)]
        ids = pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
        return Parts.of(ids, None, [*parts.levels, *axes, Level(offsets_of(lengths), known)])

    return nested(Dense("int32"), depth_of(type_) + len(item.shape) + 1), kernel


def _calls(offsets: np.ndarray, nbytes: int) -> pairwise[tuple[int, int]]:
    """One range of texts or more, each of about `nbytes`."""
    totals = offsets - offsets[0] + _TEXT_BYTES * np.arange(len(offsets))
    cuts = totals.searchsorted(np.linspace(0, totals[-1], max(1, round(totals[-1] / nbytes)) + 1)[1:-1])
    return pairwise([0, *np.unique(cuts).tolist(), len(offsets) - 1])


class Tokens(Node):
    def tokenize(self, tokenizer: Any, *, add_special_tokens: bool = True) -> Self:
        """The text's token ids, as a list of int32. A null gives a null, and a list of texts a list of lists.

        tokenizer: a `tokenizers.Tokenizer`, or a Transformers tokenizer that wraps one. It is copied now, with
            truncation and padding off, so later changes to it have no effect.
        add_special_tokens: whether it puts its own around each text, such as [CLS] and [SEP].

        >>> from tokenizers import Tokenizer, models, pre_tokenizers
        >>> tokenizer = Tokenizer(models.WordLevel({"?": 0, "to": 1, "be": 2}, unk_token="?"))
        >>> tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
        >>> ff.from_arrays({"text": ["to be or", "", None]}).select(ids=ff.col("text").tokenize(tokenizer))
        ids
        list[int32]
        [1, 2, 0]
        []
        null
        """
        check_choice("add_special_tokens", add_special_tokens, (True, False))
        options = {"tokenizer": copy_of(tokenizer), "add_special_tokens": bool(add_special_tokens)}
        return self._call("tokenize", bind_tokenize, **options)
