"""The released order and states, with blocks of many rows and several windows. `add_pins.py` adds new cases."""

import pytest
from pins import mixtures, orders
from pins.frames import FRAMES, TABLES_ONLY
from pins.store import pinned

pytestmark = pytest.mark.filterwarnings("ignore::feedframe.FeedframeWarning")


def cases(topic, known):
    """A case without a pin fails, and so does a pin whose case has gone."""
    return pytest.mark.parametrize("name", sorted({*known, *pinned(topic)}))


@cases("blocks", FRAMES | TABLES_ONLY)
def test_block_tables(name):
    assert orders.blocks(name) == pinned("blocks")[name]


@cases("epochs", FRAMES)
def test_whole_epochs(name):
    assert orders.epochs(name) == pinned("epochs")[name]


@cases("resumes", FRAMES)
def test_a_released_state_resumes(name):
    saved = pinned("resumes")[name]
    assert orders.rest(name, saved["states"]) == saved["rest"]


@cases("resumes", FRAMES)
def test_a_new_state_agrees_on_the_released_keys(name):
    new = orders.states(name)
    for label, state in pinned("resumes")[name]["states"].items():
        assert {key: new[label][key] for key in state} == state


@cases("mixed-epochs", mixtures.MIXTURES)
def test_a_mixtures_epochs(name):
    assert mixtures.epochs(name) == pinned("mixed-epochs")[name]


@cases("mixed-resumes", mixtures.MIXTURES)
def test_a_mixtures_states(name):
    saved, new = pinned("mixed-resumes")[name], mixtures.states(name)
    assert mixtures.rest(name, saved["states"]) == saved["rest"]
    for label, state in saved["states"].items():
        assert {key: new[label][key] for key in state} == state


@cases("buckets", orders.BUCKETS)
def test_buckets(name):
    assert orders.buckets(name) == pinned("buckets")[name]


@cases("draws", orders.GENERATORS)
def test_the_generator_of_map(name):
    assert orders.draws(name) == pinned("draws")[name]
