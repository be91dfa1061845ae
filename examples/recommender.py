"""From three tables to a served click model: python recommender.py FOLDER"""

import sys
from pathlib import Path

import numpy as np
import torch
from scipy.stats import mannwhitneyu
from torch import nn

import feedframe as ff
from feedframe import col, fit

USERS, ITEMS, GENRES, EVENTS, CROSSES = 2000, 300, 6, 120_000, 1000
CITIES = np.array(["Lima", "Oslo", "Pune", "Quito"])


def simulate(folder):
    """People click on the genre that they have been watching, on cheap items, and in the evening."""
    random = np.random.default_rng(0)
    taste, genre, price = random.integers(GENRES, size=USERS), np.arange(ITEMS) % GENRES, random.gamma(2, 9, ITEMS)
    names = np.array([f"item-{number}" for number in range(ITEMS)])
    history = [random.choice(names[genre == each], random.integers(1, 90)).tolist() for each in taste]
    users = {"user": np.arange(USERS), "city": random.choice(CITIES, USERS), "history": history}
    user, item = random.integers(USERS + 50, size=EVENTS), random.integers(ITEMS, size=EVENTS)  # some users are new
    hours = np.sort(random.integers(30 * 24, size=EVENTS))
    odds = 3 * (taste[user % USERS] == genre[item]) - 0.6 * np.log1p(price[item]) + (hours % 24 >= 18) - 2
    events = {"user": user, "item": names[item], "at": np.datetime64("2024-03-01T00") + hours}
    events["clicked"] = random.logistic(size=EVENTS) < odds
    for name, columns in {"users": users, "items": {"item": names, "price": price}, "events": events}.items():
        ff.from_arrays(columns).write_parquet(folder / f"{name}.parquet", overwrite=True)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.items, self.history = nn.Embedding(ITEMS + 1, 8), nn.EmbeddingBag(ITEMS + 1, 8, include_last_offset=True)
        self.crosses, self.dense = nn.Embedding(CROSSES, 1), nn.Linear(2, 1)
        for table in (self.items, self.history, self.crosses):
            nn.init.normal_(table.weight, std=0.1)

    def forward(self, batch):
        """Of NumPy batches, so that the loader's and the transform's are alike."""
        item, cross, dense = (torch.from_numpy(batch[name]) for name in ("item", "cross", "dense"))
        history = self.history(*map(torch.from_numpy, (batch["history"].values, batch["history"].offsets)))
        return (self.items(item) * history).sum(1) + (self.crosses(cross) + self.dense(dense))[:, 0]


def main(folder):
    simulate(folder)
    events, users, items = (ff.read_parquet(folder / f"{name}.parquet") for name in ("events", "users", "items"))
    events = events.join(users, "user", how="left").join(items, "item", how="inner")
    earlier = col("at") < np.datetime64("2024-03-25")
    train, test = events.filter(earlier), events.filter(~earlier)

    fitted = fit.Fitted.fit(train, item=fit.vocabulary("item"), price=fit.standardize(col("price").log1p()))
    features = {
        "item": fitted["item"],
        "history": fitted.apply("item", col("history")[-50:]),
        "cross": ff.cross([col("city").fill_null("unknown"), col("at").dt.hour()], CROSSES),
        "dense": ff.hstack([fitted["price"], col("at").dt.weekday() >= 5], "float32"),
    }
    train, test = train.select(features, "clicked"), test.select(features, "clicked")
    balanced = ff.mix([train.filter(col("clicked")), train.filter(~col("clicked"))], [1, 1])

    torch.manual_seed(0)
    torch.set_num_threads(1)
    model, clicks = Model(), []
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    for batch in balanced.batches(512, shuffle=True, epochs=2):
        optimizer.zero_grad()
        clicks.append(clicked := torch.from_numpy(batch["clicked"]).float())
        nn.functional.binary_cross_entropy_with_logits(model(batch), clicked).backward()
        optimizer.step()
    torch.set_grad_enabled(False)
    held_out = test.collect()
    scores, clicked = model(held_out).numpy(), held_out["clicked"]
    auc = mannwhitneyu(scores[clicked], scores[~clicked]).statistic / clicked.sum() / (~clicked).sum()
    print(f"clicks: {clicked.mean():.0%} of events, {torch.cat(clicks).mean():.0%} of training rows; AUC {auc:.3f}")

    test.drop("clicked").transform().save(folder / "transform.json", overwrite=True)
    (request,) = events.filter(~earlier).select("user", "item", at=col("at").cast("str")).head(1).to_arrow().to_pylist()
    served = model(ff.Transform.load(folder / "transform.json")([request]))
    print(f"{request}: served {served.item():.4f}, evaluated {scores[0]:.4f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
