"""A user's own format."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Self

from feedframe.columns.declared import as_declared
from feedframe.digest import digest
from feedframe.errors import DataError, Location, SchemaError
from feedframe.frame import Frame
from feedframe.order.blocks import Blocks, BlockTable
from feedframe.schema import Schema, as_schema
from feedframe.sources.decoded import DecodedSource, Read
from feedframe.sources.holding import Piece


class Source(ABC):
    """A format, for `from_source`. It says what blocks there are and reads them; it knows nothing of shuffling.

    Set `schema`, a dict from names to column types, and write `blocks` and `read`.

    >>> class Squares(ff.Source):
    ...     schema = {"square": "int64"}
    ...
    ...     def blocks(self, size):
    ...         return ff.Blocks(rows=[10] * 100, nbytes=[80] * 100)
    ...
    ...     def read(self, blocks, columns):
    ...         return {"square": np.concatenate(blocks) ** 2}
    >>> ff.from_source(Squares()).head(3).collect()
    {'square': array([0, 1, 4])}
    """

    schema: Schema

    @abstractmethod
    def blocks(self, size: int) -> Blocks:
        """The table of blocks. Shuffling is best when each is about `size` bytes.

        It must be the same for the same `size`, on every rank and in every run.

        >>> class Numbers(ff.Source):
        ...     def blocks(self, size):
        ...         rows = np.diff([*range(0, 1000, max(1, size // 8)), 1000])
        ...         return ff.Blocks(rows, nbytes=8 * rows)
        ...
        ...     def read(self, blocks, columns):
        ...         return {"n": np.concatenate(blocks)}
        >>> Numbers().blocks(3200).rows.tolist()
        [400, 400, 200]
        """

    @abstractmethod
    def read(self, blocks: Sequence[range], columns: Sequence[str]) -> Mapping[str, Any]:
        """An array for each of `columns`, with the rows of `blocks` end to end. Several threads call this at once.

        Each block is given as its range of row numbers, and they come in rising order. A column that is left out, or
        whose length or type is wrong, is a DataError.

        >>> class Numbers(ff.Source):
        ...     schema = {"n": "int64"}
        ...
        ...     def blocks(self, size):
        ...         return ff.Blocks(rows=[2, 2], nbytes=[16, 16])
        ...
        ...     def read(self, blocks, columns):
        ...         return {"n": np.concatenate(blocks)}
        >>> ff.from_source(Numbers()).collect()
        {'n': array([0, 1, 2, 3])}
        """

    def open(self) -> Self:
        """What `read` is called on during one pass. Return a copy if reading keeps a position.

        >>> import copy
        >>> class Numbers(ff.Source):
        ...     schema = {"n": "int64"}
        ...
        ...     def blocks(self, size):
        ...         return ff.Blocks(rows=[2, 2], nbytes=[16, 16])
        ...
        ...     def read(self, blocks, columns):
        ...         return {"n": np.concatenate(blocks)}
        ...
        ...     def open(self):
        ...         print("a new pass")
        ...         return copy.copy(self)
        >>> ff.from_source(Numbers()).collect()
        a new pass
        {'n': array([0, 1, 2, 3])}
        """
        return self

    def locate(self, row: int) -> Location:
        """Where `row`, counted from 0 over all blocks, is stored: for error messages and `Frame.locate`.

        >>> class Numbers(ff.Source):
        ...     schema = {"n": "int64"}
        ...
        ...     def blocks(self, size):
        ...         return ff.Blocks(rows=[2, 2], nbytes=[16, 16])
        ...
        ...     def read(self, blocks, columns):
        ...         return {"n": np.concatenate(blocks)}
        ...
        ...     def locate(self, row):
        ...         return ff.Location(f"part-{row // 2}", row % 2)
        >>> print(ff.from_source(Numbers()).locate(3))
        part-1, row 1
        """
        return Location(None, row)

    def fingerprint(self) -> str:
        """Text that tells this data from other data, wherever it is stored. A saved loader state must match it.

        By default it depends on the class's name and the blocks alone, and so misses other data of the same size.

        >>> class Numbers(ff.Source):
        ...     schema = {"n": "int64"}
        ...
        ...     def blocks(self, size):
        ...         return ff.Blocks(rows=[2, 2], nbytes=[16, 16])
        ...
        ...     def read(self, blocks, columns):
        ...         return {"n": np.concatenate(blocks)}
        ...
        ...     def fingerprint(self):
        ...         return self.version
        >>> old, new = Numbers(), Numbers()
        >>> old.version, new.version = "1", "2"
        >>> state = ff.from_source(old).batches(2).state_dict()
        >>> ff.from_source(new).batches(2).load_state_dict(state)
        Traceback (most recent call last):
        feedframe.errors.SchemaError: The state does not fit this loader: it was saved for other data (the files ...
        """
        table = self.blocks(1 << 20)
        return digest(type(self).__name__, table.rows, table.nbytes)

    def __repr__(self) -> str:
        return type(self).__name__


class _Adapter(DecodedSource):
    """Holds a user's source to its schema and its blocks."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self.schema = as_schema(source.schema)

    def __repr__(self) -> str:
        return repr(self._source)

    def find_blocks(self, size: int) -> BlockTable:
        if not isinstance(blocks := self._source.blocks(size), Blocks):
            raise SchemaError(f"{self}.blocks must return ff.Blocks, not a {type(blocks).__name__}.")
        return BlockTable(blocks.rows, blocks.nbytes, blocks.continues, lanes=blocks.lanes)

    def open(self, size: int) -> Read:
        return partial(self._read, self._source.open())

    def _read(self, opened: Source, blocks: Sequence[range], columns: Sequence[str]) -> Iterable[tuple[str, Piece]]:
        data, rows = opened.read(blocks, columns), sum(map(len, blocks))
        for name in columns:
            if name not in data:
                raise DataError(f"{self}.read did not return the column {name!r}.")
        author = f"{self}.read"
        return self.as_pieces({n: as_declared(data[n], self.schema[n], rows, author, n, False) for n in columns})

    def locate(self, row: int) -> Location:
        return self._source.locate(row)

    def fingerprint(self) -> str:
        return self._source.fingerprint()


def from_source(source: Source) -> Frame:
    """A frame over your own format. `source` is an instance of a subclass of `Source`, with a `schema`.

    >>> class Numbers(ff.Source):
    ...     schema = {"n": "int64"}
    ...
    ...     def blocks(self, size):
    ...         return ff.Blocks(rows=[2, 2], nbytes=[16, 16])
    ...
    ...     def read(self, blocks, columns):
    ...         return {"n": np.concatenate(blocks)}
    >>> [batch["n"].tolist() for batch in ff.from_source(Numbers()).batches(3)]
    [[0, 1, 2], [3]]
    """
    if not isinstance(source, Source) or not hasattr(source, "schema"):
        raise SchemaError("from_source takes an instance of a subclass of ff.Source that has a `schema`.")
    return Frame._of(_Adapter(source))
