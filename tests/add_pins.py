"""Pins the cases in `pins` that have no value in `released` yet. It only ever adds.

Run it against the oldest release that has what the new cases use, built in a folder of its own:

    PYTHONPATH=RELEASE/src python tests/add_pins.py

A case that the release cannot run is reported and left out. One for a new function is pinned by the working tree.
"""

import os
import sys
import tarfile
import tempfile
import warnings
from pathlib import Path

from pins import frames, inputs, mixtures, names, orders, plans, store
from pins.samples import SAMPLES

import feedframe as ff

TOPICS = {
    "blocks": (frames.FRAMES | frames.TABLES_ONLY, orders.blocks),
    "epochs": (frames.FRAMES, orders.epochs),
    "resumes": (frames.FRAMES, orders.resumes),
    "mixed-epochs": (mixtures.MIXTURES, mixtures.epochs),
    "mixed-resumes": (mixtures.MIXTURES, mixtures.resumes),
    "buckets": (orders.BUCKETS, orders.buckets),
    "draws": (orders.GENERATORS, orders.draws),
    "expressions": (plans.EXPRESSIONS, plans.of_expression),
    "frames": (plans.FRAMES, plans.of_frame),
    "operators": (names.operators(), lambda name: str(names.operators()[name])),
}


def add_samples(scratch):
    """Those that no archive has go into a new one."""
    archived = set()
    for path in inputs.archives():
        with tarfile.open(path) as archive:
            archived |= {name.partition("/")[0] for name in archive.getnames()}
    missing = [name for name in SAMPLES if name not in archived]
    if not missing:
        return
    for name in missing:
        (scratch / name).mkdir(parents=True)
        SAMPLES[name](scratch / name)
    with tarfile.open(store.RELEASED / f"samples-{len(inputs.archives()) + 1}.tar.xz", "x:xz") as archive:
        for path in sorted(filter(Path.is_file, scratch.rglob("*"))):
            member = tarfile.TarInfo(path.relative_to(scratch).as_posix())  # with no owner and no time
            member.size = path.stat().st_size
            with path.open("rb") as file:
                archive.addfile(member, file)


def add_values():
    """Returns whether every case has a value now."""
    complete = True
    for topic, (cases, observe) in TOPICS.items():
        for case in [case for case in cases if case not in store.pinned(topic)]:
            try:
                store.add(topic, case, observe(case))
            except Exception as error:
                print(f"{topic}: {case} is left out: {error!r}")
                complete = False
    return complete


if __name__ == "__main__":
    print(f"Pinning what {Path(ff.__file__).parent} gives.")
    warnings.simplefilter("ignore", ff.FeedframeWarning)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["FEEDFRAME_CACHE"] = os.path.join(scratch, "cache")
        add_samples(Path(scratch, "samples"))
        sys.exit(not add_values())
