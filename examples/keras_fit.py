"""Keras takes the loader as a tf.data.Dataset of (features, labels)."""

import keras
import numpy as np

import feedframe as ff

x = np.random.default_rng(0).normal(size=(4000, 8)).astype("float32")
frame = ff.from_arrays({"x": x, "label": x[:, 0] > x[:, 1]}).with_index()
train, test = frame.split("index", 0.8)


def pair(batch):
    return batch["x"], batch["label"]


keras.utils.set_random_seed(0)
model = keras.Sequential([keras.Input([8]), keras.layers.Dense(1, "sigmoid")])
model.compile(keras.optimizers.Adam(0.05), "binary_crossentropy", metrics=["accuracy"])
model.fit(train.batches(64, shuffle=True).map(pair).to_tensorflow(), epochs=3, verbose=0)
_, accuracy = model.evaluate(test.batches(256).map(pair).to_tensorflow(), verbose=0)
print(f"accuracy {accuracy:.3f} after {int(model.optimizer.iterations)} steps")
