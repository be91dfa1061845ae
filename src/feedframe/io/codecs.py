"""The ways in which a whole file may be compressed. Such a file is one member after another, each with a header."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from feedframe import limits
from feedframe.io import magic


class Member(NamedTuple):
    decoder: Any  # with the methods of bz2.BZ2Decompressor
    error: Any  # what that raises
    # The order depends on these:
    window: int = 0  # the most bytes that it keeps of its output, by its header. gzip's are too few to count
    cost: int = 1  # what it keeps for each byte of output, until that is full


class Unreadable(Exception):
    """The member may be sound, but is not read."""


def _within_limit(window: int) -> int:
    if window > limits.WINDOW_BYTES.value:
        raise Unreadable(f"its compression window, of {window:,} bytes, is {limits.WINDOW_BYTES.refusal}")
    return window


def _deflate(head: bytes) -> Member | None:
    from isal import igzip_lib

    if not ((is_gzip := head.startswith(b"\x1f\x8b")) or magic.has_zlib_header(head)):
        return None
    flag = igzip_lib.DECOMP_GZIP if is_gzip else igzip_lib.DECOMP_ZLIB
    return Member(igzip_lib.IgzipDecompressor(flag=flag), igzip_lib.IsalError)


def _bzip2(head: bytes) -> Member | None:
    import bz2

    level = re.match(rb"BZh([1-9])", head)
    return level and Member(bz2.BZ2Decompressor(), OSError, 400_000 * int(level[1]), 4)


def _xz_dictionary(block: bytes) -> int:
    """From a block's header: two optional sizes, and then filters, of which LZMA2 is the last."""
    if len(block) < 2 or not block[0]:  # a stream with no blocks
        return 0
    sizes, earlier = (block[1] >> 6).bit_count(), block[1] & 3
    header = rb"..(?:[\x80-\xff]*[\0-\x7f]){%d}(?:.(?:\0|\x01.|\x04....)){%d}\x21\x01([\0-\x28])" % (sizes, earlier)
    found = re.match(header, block, re.DOTALL)
    return (2 + found[1][0] % 2) << (found[1][0] // 2 + 11) if found else 0


def _xz(head: bytes) -> Member | None:
    import lzma

    if not head.startswith(magic.XZ):
        return None
    decoder = lzma.LZMADecompressor(lzma.FORMAT_XZ, limits.WINDOW_BYTES.value + (1 << 20))  # for the later blocks
    return Member(decoder, lzma.LZMAError, _within_limit(_xz_dictionary(head[12:])))


def _zstd_window(head: bytes) -> int:
    flags, window = head[4:6].ljust(2, b"\0")
    is_one_segment = bool(flags & 0x20)  # then the content's size stands for the window
    after = 6 - is_one_segment + (0, 1, 2, 4)[flags & 3]
    if any(head[6 - is_one_segment : after]):
        raise Unreadable("it is damaged, or needs a zstd dictionary. Compress it again without one.")
    if not is_one_segment:
        return (8 + window % 8) << (7 + window // 8)
    return int.from_bytes(head[after : after + (1 << (flags >> 6))], "little") + 256 * (flags >> 6 == 1)


def _zstd(head: bytes) -> Member | None:
    # Not Arrow's, which refuses windows of over 128 MiB and does not say where a frame ends.
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    if not magic.ZSTD.match(head):
        return None
    decoder = zstd.ZstdDecompressor(options={zstd.DecompressionParameter.window_log_max: 31})
    is_skippable = head[0] != 0x28
    return Member(decoder, zstd.ZstdError, 0 if is_skippable else _within_limit(_zstd_window(head)))


# By kind of content: the member that these bytes start, if they start one.
CODECS: dict[str | None, Callable[[bytes], Member | None]] = {
    "gzip": _deflate,
    "zlib": _deflate,
    "zstd": _zstd,
    "bzip2": _bzip2,
    "xz": _xz,
}
