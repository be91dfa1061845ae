"""Tomorrow's load from the last four days', on sliding windows: python forecaster.py FOLDER PICTURE.png

The made-up meters are written to FOLDER once, a row for each hour. No window is ever stored.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

import feedframe as ff
from feedframe import fit

PAST, FUTURE, HOURS, TEST_FROM = 96, 24, 2400, 2000


def simulate(path, meters=20):
    random, hour = np.random.default_rng(0), np.arange(HOURS)
    level, phase = random.uniform(20, 60, (meters, 1)), random.uniform(0, 7, (meters, 1))
    day, week = np.sin(2 * np.pi * hour / 24 + phase), np.sin(2 * np.pi * hour / 168 + phase)
    load = level * (1 + 0.4 * day + 0.2 * week) + random.normal(0, 3, (meters, HOURS))
    columns = {"meter": np.arange(meters).repeat(HOURS), "hour": np.tile(hour, meters), "load": load.ravel()}
    ff.from_arrays(columns).write_parquet(path, overwrite=True)


def main(folder, picture):
    simulate(folder / "meters.parquet")
    readings, hour = ff.read_parquet(folder / "meters.parquet"), ff.col("hour")
    fitted = fit.Fitted.fit(readings.filter(hour < TEST_FROM), load=fit.standardize("load"))
    spans = {"past": ("load", -PAST, 0), "future": ("load", 0, FUTURE)}
    # Filtered first, no training window reaches the test's hours. Filtered after, a test window may look back.
    train = readings.assign(fitted).filter(hour < TEST_FROM).windows(spans, by="meter")
    test = readings.assign(fitted).windows(spans, by="meter", stride=FUTURE).filter(hour >= TEST_FROM)
    print(f"{train.count():,} training windows")

    torch.manual_seed(0)
    torch.set_num_threads(1)
    model = torch.nn.Linear(PAST, FUTURE)
    loader = train.select("past", "future").batches(256, shuffle=True, epochs=6).to_torch()
    optimizer = torch.optim.Adam(model.parameters(), 5e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, len(loader))
    for batch in loader:
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(batch["past"]), batch["future"]).backward()
        optimizer.step()
        schedule.step()

    windows = test.collect()
    windows["forecast"] = model(torch.from_numpy(windows["past"])).detach().numpy()
    in_units = ff.from_arrays(windows).select({name: fitted.invert("load", name) for name in [*spans, "forecast"]})
    past, future, forecast = in_units.collect().values()
    print(f"error {np.abs(forecast - future).mean():.2f}; as yesterday {np.abs(past[:, -24:] - future).mean():.2f}")

    figure = Figure(figsize=(7, 2.6), layout="constrained")
    axes = figure.add_subplot(xlabel="hours from the row", ylabel="load")
    axes.plot(range(-PAST, 0), past[0], color="0.5", label="past")
    axes.plot(range(FUTURE), future[0], color="0.1", label="future")
    axes.plot(range(FUTURE), forecast[0], color="C3", label="forecast")
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(picture, dpi=90)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
