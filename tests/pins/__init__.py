"""The cases whose results are pinned in `tests/released`. A case is never changed: add another beside it."""
