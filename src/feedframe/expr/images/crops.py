"""Boxes of (top, left, height, width) in images of given sizes. Saved runs depend on these, so they never change.

They use only arithmetic and square roots, which every CPU rounds alike. That is not so of exp and log.
"""

from __future__ import annotations

import math

import numpy as np

_TRIES = 10
DRAWS = 2 * _TRIES + 2  # an area for each try, an aspect for each, a top and a left

Range = tuple[float, float]


def _centred(sizes: np.ndarray, sides: np.ndarray) -> np.ndarray:
    sides = np.clip(np.rint(sides), 1, sizes).astype(np.int64)
    return np.hstack([(sizes - sides) // 2, sides])


def center_boxes(sizes: np.ndarray, fraction: float) -> np.ndarray:
    return _centred(sizes, sizes.min(axis=1, keepdims=True) * fraction)


class RandomBoxes:
    """Inception's crop, as torchvision draws it: the first of ten tries that fits, or else a central box."""

    def __init__(self, scale: Range, ratio: Range) -> None:
        self._scale, self._ratio = scale, ratio
        root, self._powers = ratio[1] / ratio[0], np.ones(1)  # of that, to each 16-bit fraction
        for _ in range(16):
            root = math.sqrt(root)
            self._powers = np.outer(self._powers, [1, root]).reshape(-1)

    def __call__(self, sizes: np.ndarray, draws: np.ndarray) -> np.ndarray:
        (least, most), (narrowest, widest), draws = self._scale, self._ratio, draws.astype(np.float64)
        areas = sizes.prod(axis=1, keepdims=True) * (least + (most - least) * draws[:, :_TRIES])
        aspects = narrowest * self._powers[(draws[:, _TRIES:-2] * len(self._powers)).astype(np.int64)]
        tries = np.rint(np.sqrt(np.stack([areas / aspects, areas * aspects], axis=2)))
        fits = ((tries > 0) & (tries <= sizes[:, None])).all(axis=2)
        sides = tries[np.arange(len(sizes)), fits.argmax(axis=1)]
        drawn = np.hstack([np.floor(draws[:, -2:] * (sizes - sides + 1)), sides])
        central = _centred(sizes, np.stack([sizes[:, 1] / narrowest, sizes[:, 0] * widest], axis=1))
        return np.where(fits.any(axis=1, keepdims=True), drawn, central).astype(np.int64)
