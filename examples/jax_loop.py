"""A jitted JAX loop. last="fill" gives every batch one shape, so the step compiles once and no row is dropped."""

import jax
import jax.numpy as jnp
import numpy as np

import feedframe as ff

x = np.random.default_rng(0).normal(size=(1001, 3))
frame = ff.from_arrays({"x": x, "y": x @ [1.0, -2.0, 0.5]})
frame = frame.assign({name: ff.col(name).cast("float32") for name in frame.columns})  # JAX works in 32 bits


@jax.jit
def step(weights, batch):
    def loss(weights):
        return jnp.mean((batch["x"] @ weights - batch["y"]) ** 2, where=batch["valid"])

    return weights - 0.1 * jax.grad(loss)(weights)


weights = jnp.zeros(3)
for batch in frame.batches(64, shuffle=True, epochs=5, last="fill").to_jax():
    weights = step(weights, batch)
print("weights", *(f"{weight:.2f}" for weight in weights))
