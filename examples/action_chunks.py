"""Action chunks from two RLDS datasets, mixed by weight: python action_chunks.py FOLDER PICTURE.png

tensorflow-datasets writes two made-up robots' episodes into FOLDER. Their cameras, names and units differ.
"""

import sys
from pathlib import Path

import numpy as np
import tensorflow_datasets as tfds
from matplotlib.figure import Figure

import feedframe as ff
from feedframe import fit

SIDE, HORIZON = 48, 8


def episode(random, camera, side, unit):
    """A red hand curves toward a green goal. An action is its next move, and whether the gripper is closed."""
    start, goal = random.uniform(0.15, 0.85, (2, 2))
    along = np.linspace(0, 1, random.integers(12, 40))[:, None]
    path = start + along * (goal - start) + 0.1 * np.sin(np.pi * along)
    pixels = (np.stack(np.meshgrid(np.arange(side), np.arange(side)), -1) + 0.5) / side
    steps = []
    for hand, move in zip(path, np.diff(path, axis=0)):
        image = np.full((side, side, 3), 235, "uint8")
        image[np.abs(pixels - goal).max(-1) < 0.07] = 60, 160, 90
        image[np.linalg.norm(pixels - hand, axis=-1) < 0.06] = 210, 60, 50
        action = np.array([*(move * unit), np.linalg.norm(hand - goal) < 0.1], "float32")
        steps.append({"observation": {camera: image}, "action": action})
    return {"steps": steps}


def write(folder, episodes, camera, side, unit):
    tfds.core.utils.gcs_utils._is_gcs_disabled = True  # or it looks for the dataset's card online
    folder.mkdir(parents=True)
    image = tfds.features.Image(shape=(side, side, 3), encoding_format="png")
    step = {"observation": {camera: image}, "action": tfds.features.Tensor(shape=(3,), dtype=np.float32)}
    identity = tfds.core.DatasetIdentity(folder.parent.name, tfds.core.Version(folder.name), str(folder), "")
    features = tfds.features.FeaturesDict({"steps": tfds.features.Dataset(step)})
    info = tfds.core.DatasetInfo(builder=identity, features=features)
    writer, random = tfds.core.SequentialWriter(info, max_examples_per_shard=20), np.random.default_rng(side)
    writer.initialize_splits(["train"])
    writer.add_examples({"train": [episode(random, camera, side, unit) for _ in range(episodes)]})
    writer.close_all()


def chunks(folder, camera, robot):
    """The last two frames and the next eight actions, at each step. Each robot's actions get its own scale."""
    steps = ff.read_tfds(folder, "train", decode_images=False).with_index("episode").explode("steps/")
    fitted = fit.Fitted.fit(steps, action=fit.quantile_scale("steps/action", clip=True, skip=-1))
    steps = steps.select("episode", fitted, image=ff.col(f"steps/observation/{camera}").decode_image(SIDE))
    steps = steps.windows({"images": ("image", -1, 1), "actions": ("action", 0, HORIZON)}, by="episode", edge="repeat")
    return steps.select("images", "actions", "actions_valid", robot=robot)


def draw(batch, path):
    figure = Figure(figsize=(8, 3.4), layout="constrained")
    for row, (above, below) in enumerate(figure.subplots(2, 4, sharey="row").T):
        above.imshow(np.hstack(batch["images"][row]))
        above.set(title=f"robot {batch['robot'][row]}", xticks=[], yticks=[])
        below.plot(batch["actions"][row], marker=".", label=["x", "y", "gripper"])
        below.fill_between(range(HORIZON), -1.1, 1.1, where=~batch["actions_valid"][row], color="0.9", label="repeated")
        below.set(xlabel="steps ahead")
    figure.legend(*below.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=80)


def main(root, picture):
    small, large = root / "small_arm" / "1.0.0", root / "large_arm" / "1.0.0"
    write(small, 30, "image", 64, unit=1)
    write(large, 90, "wrist_rgb", 96, unit=1000)
    mixture = ff.mix([chunks(small, "image", 0), chunks(large, "wrist_rgb", 1)], [1, 1])
    batches = list(mixture.batches(64, shuffle=True))
    robots, actions = (np.concatenate([batch[name] for batch in batches]) for name in ("robot", "actions"))
    print(f"images {batches[0]['images'].shape}, actions {batches[0]['actions'].shape}")
    for robot in range(2):
        moves = actions[robots == robot, :, :2]
        print(f"robot {robot}: {np.mean(robots == robot):.0%} of rows, moves from {moves.min()} to {moves.max()}")
    draw(batches[0], picture)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
