"""`map` on threads and in processes: two functions that hold the GIL, and one that shows what the journey costs."""

import time
import zlib

import numpy as np
from measuring import EPOCHS, in_process, main


def hashed_trigrams(batch):
    counts = np.zeros((len(batch["text"]), 256), "f4")
    for row, text in enumerate(batch["text"]):
        encoded = text.encode()
        counts[row] = np.bincount([zlib.crc32(encoded[at : at + 3]) % 256 for at in range(len(encoded))], minlength=256)
    return {"counts": counts}


def scribbled(batch):
    """A walk over each image, a pixel at a time."""
    for image in batch["image"]:
        y = x = 112
        for turn in image[:8].tobytes():
            y, x = (y + turn % 3 - 1) % 224, (x + turn // 3 % 3 - 1) % 224
            image[y, x, 0] = 255
    return batch


def untouched(batch):
    return batch


def texts(random):
    words = np.array(["".join(random.choice(list("etaoinshrdlu"), random.integers(2, 10))) for _ in range(5000)])
    return {"text": [" ".join(row) for row in random.choice(words, (40_000, 60)).tolist()]}


def images(random):
    return {"image": random.integers(0, 256, (2048, 224, 224, 3), "u1")}


CASES = {
    "text": (texts, 128, hashed_trigrams),
    "images": (images, 32, scribbled),
    "no work": (images, 32, untouched),
}


def timed(root, case, where):
    import feedframe as ff

    make, size, function = CASES[case]
    frame = ff.from_arrays(make(np.random.default_rng(0)))
    loader, seconds = frame.batches(size, shuffle=True).map(function, processes=where == "processes"), []
    for _ in range(EPOCHS):
        start = time.perf_counter()
        batches = sum(1 for _ in loader)
        seconds.append(time.perf_counter() - start)
    return {"best": batches / min(seconds), "first": batches / seconds[0]}


def report(root):
    print("| Function | Threads, batches/s | Processes | Ratio | In the first epoch, which starts them |")
    print("|---|---|---|---|---|")
    for case in CASES:
        a, b = (in_process(__file__, root, "timed", case, where) for where in ("threads", "processes"))
        best, first = (b[epoch] / a[epoch] for epoch in ("best", "first"))
        print(f"| {case} | {a['best']:,.0f} | {b['best']:,.0f} | {best:.2f}x | {first:.2f}x |", flush=True)


if __name__ == "__main__":
    main({"report": report, "timed": timed})
