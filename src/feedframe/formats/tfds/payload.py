"""The Examples of a TFDS dataset."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from feedframe.columns.parts import Columns, from_parts, to_parts
from feedframe.errors import BadRows
from feedframe.expr.tensors import bind_decode_raw, tensor_type
from feedframe.formats.tfds.features import Leaf
from feedframe.formats.tfds.kernels import bind_inflate
from feedframe.formats.tfrecord.payloads import Examples, Feature
from feedframe.sources.containers import Records


class SoundExamples(Examples):
    """Unpacks the samples of `sounds`. Saved states know these as stored columns, so no expression may do it."""

    def __init__(self, features: Mapping[str, Feature], sounds: Mapping[str, Leaf]) -> None:
        super().__init__(features)
        self._sounds = sounds
        self.schema = {
            **self.schema,
            **{key: tensor_type(features[key].type, leaf.dtype, leaf.shape) for key, leaf in sounds.items()},
        }

    def key(self) -> Any:
        return super().key(), [leaf.encoding for leaf in self._sounds.values()]

    def decode(self, records: Records, positions: np.ndarray, columns: Sequence[str], all_faults: bool) -> Columns:
        decoded = super().decode(records, positions, columns, all_faults)
        for key in filter(self._sounds.__contains__, decoded):
            leaf, stored = self._sounds[key], self._features[key].type
            parts = to_parts(decoded[key], stored)
            try:
                if leaf.encoding == "zlib":
                    parts = bind_inflate(stored)[1](parts)
                decoded[key] = from_parts(bind_decode_raw(stored, dtype=leaf.dtype, shape=leaf.shape)[1](parts))
            except BadRows as bad:
                raise bad.in_column(key) from None
        return decoded
