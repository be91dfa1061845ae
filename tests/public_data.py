"""The public test files, which lie beside the checkout."""

from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
DATA = ROOT.parent / "shared" / "data"

needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the public test files are not in ../shared/data")


def each_file(*patterns):
    """Runs the test on each match, as `path`."""
    paths = sorted(path for pattern in patterns for path in DATA.glob(pattern))
    cases = [pytest.param(path, id=str(path.relative_to(DATA))) for path in paths]
    return pytest.mark.parametrize("path", cases or [pytest.param(None, marks=needs_data)])
