"""A classifier of drawn shapes, with the training and evaluation recipes of ImageNet.

    python examples/image_classifier.py PICTURE.png

Training sees a new crop and flip of each image in each epoch, and evaluation sees its centre. The picture shows both.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import nn

import feedframe as ff

SHAPES, SIDE, EPOCHS = ["discs", "rings", "triangles"], 32, 8


def draw_photos(folder, count, random):
    """A folder of JPEG files for each class."""
    for number in range(count):
        shape = SHAPES[number % 3]
        image = Image.fromarray(random.integers(0, 90, (3, 4, 3), "uint8")).resize((128, 96))
        pen = ImageDraw.Draw(image)
        for x, y in np.mgrid[16:128:32, 16:96:32].reshape(2, -1).T + random.integers(-3, 4, (12, 2)):
            colour = tuple(random.integers(140, 256, 3))
            if shape == "triangles":
                pen.regular_polygon((int(x), int(y), 13), 3, fill=colour)
            else:
                pen.ellipse((x - 12, y - 12, x + 12, y + 12), colour if shape == "discs" else None, colour, width=4)
        (folder / shape).mkdir(parents=True, exist_ok=True)
        image.save(folder / shape / f"{number}.jpg", quality=90)


def photos(folder, size, **recipe):
    frame = ff.read_images(folder, size=size, **recipe)
    return frame.select("image", label=ff.col("label").lookup(SHAPES))


def train(folder):
    training = photos(folder / "train", SIDE, crop="random", flip="random", channels_first=True)
    evaluation = photos(folder / "valid", SIDE, crop="center", channels_first=True)
    loader = training.batches(32, shuffle=True).to_torch()

    torch.manual_seed(0)
    layers = [
        nn.Sequential(nn.Conv2d(a, b, 3, 2), nn.BatchNorm2d(b), nn.ReLU()) for a, b in [(3, 16), (16, 32), (32, 32)]
    ]
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, len(SHAPES)))
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for epoch in range(EPOCHS):
        model.train()
        for batch in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(batch["image"] / 255), batch["label"]).backward()
            optimizer.step()
        model.eval()
        with torch.no_grad():
            right = [model(b["image"] / 255).argmax(1) == b["label"] for b in evaluation.batches(64).to_torch()]
        print(f"epoch {epoch}: accuracy {torch.cat(right).float().mean():.3f}")


def show(path, picture):
    augmented = photos(path, 96, crop="random", flip="random").batches(1, epochs=6)
    views = [*photos(path, (96, 128)).batches(1), *photos(path, 96, crop="center").batches(1), *augmented]
    framed = [np.pad(view["image"][0], ((0, 0), (3, 3), (0, 0)), constant_values=255) for view in views]
    Image.fromarray(np.hstack(framed)).quantize().save(picture)


if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        folder, random = Path(scratch), np.random.default_rng(0)
        draw_photos(folder / "train", 600, random)
        draw_photos(folder / "valid", 150, random)
        train(folder)
        show(folder / "valid" / "triangles" / "2.jpg", sys.argv[1])
