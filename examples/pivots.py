"""Three classifiers of simulated events: plain, adversarial, and with a mutual-information penalty.

    python examples/pivots.py PLOT.png

The signal peaks in mass, so a plain classifier learns the mass, and a cut on its score sculpts a false peak out of the
background. The other two are trained so that the background's score does not depend on the mass.
"""

import sys

import numpy as np
import torch
from matplotlib.figure import Figure
from scipy.spatial.distance import jensenshannon
from scipy.stats import mannwhitneyu
from torch import nn
from torch.nn import functional

import feedframe as ff
from feedframe.pivots import Pivots


def simulate(rows=120_000):
    random = np.random.default_rng(0)
    signal = random.random(rows) < 0.5
    mass = np.where(signal, random.normal(125, 12, rows), 50 + random.gamma(2, 35, rows))
    noise = random.normal(size=(4, rows))
    features = {"shape": 1.2 * signal + noise[0], "tracks": 0.9 * signal + noise[1]}
    features |= {
        "energy": (mass - 120) / 50 + 0.15 * noise[2],
        "width": (mass - 120) / 100 + 0.6 * signal + 0.6 * noise[3],
    }
    return ff.from_arrays({**features, "_label": signal, "_mass": mass}).with_index("_event")


def network(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 32), nn.SiLU(), nn.Linear(32, 32), nn.SiLU(), nn.Linear(32, outputs))


def adversarial(critic, score, batch):
    """How well the critic guesses the mass bin from the score."""
    return -functional.cross_entropy(critic(score), batch["pivot_labels"][:, 0].long())


def mutual_information(critic, score, batch):
    """The Donsker-Varadhan bound, which sets (score, its mass) against (score, another event's mass)."""
    joint, apart = (critic(torch.cat([score, (batch[name] - 120) / 25], 1)) for name in ("pivots", "pivots_marginal"))
    return joint.mean() - apart.exp().mean().log()


def train(events, dependence=None, critic_sizes=(1, 1), weight=10, epochs=12):
    torch.manual_seed(0)
    model, critic = network(4, 1), network(*critic_sizes)
    optimizer, critic_optimizer = (
        torch.optim.Adam(model.parameters(), 3e-3),
        torch.optim.Adam(critic.parameters(), 1e-2),
    )
    loader = events.batches(1024, shuffle=True, epochs=epochs).to_torch()
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, len(loader))
    # The critic's inner loop draws on a second, endless loader of the background.
    background = iter(
        events.filter(ff.col("label") == 0).batches(1024, shuffle=True, seed=1, epochs=None, last="drop").to_torch()
    )
    for batch in loader:
        loss = functional.binary_cross_entropy_with_logits(model(batch["features"])[:, 0], batch["label"].float())
        if dependence:
            for _, other in zip(range(2), background):
                critic_optimizer.zero_grad()
                (-dependence(critic, model(other["features"]).detach(), other)).backward()
                critic_optimizer.step()
            other = next(background)
            loss = loss + weight * dependence(critic, model(other["features"]), other)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return model


def main(plot_path):
    torch.set_num_threads(1)
    training, testing = simulate().split("_event", 0.6)
    pivots = Pivots.fit(training, pivots=["_mass"], bins=10)
    events, test = pivots.prepare(training, marginal_class=0), pivots.prepare(testing).collect()
    signal, edges = test["label"] == 1, np.linspace(50, 250, 21)
    before, _ = np.histogram(test["_mass"][~signal], edges, density=True)

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.add_subplot(
        xlabel="mass", ylabel="density", title="Background after a cut that keeps half the signal"
    )
    axes.stairs(before, edges, fill=True, color="0.85", label="before the cut")
    methods = {"plain": (), "adversarial": (adversarial, (1, 10)), "mutual information": (mutual_information, (2, 1))}
    for name, penalty in methods.items():
        score = train(events, *penalty)(torch.from_numpy(test["features"]))[:, 0].detach().numpy()
        auc = mannwhitneyu(score[signal], score[~signal]).statistic / signal.sum() / (~signal).sum()
        after, _ = np.histogram(test["_mass"][~signal & (score > np.median(score[signal]))], edges, density=True)
        print(f"{name}: AUC {auc:.3f}, divergence {jensenshannon(before, after, base=2) ** 2:.4f}")
        axes.stairs(after, edges, linewidth=2, label=f"{name} (AUC {auc:.2f})")
    axes.legend()
    figure.savefig(plot_path, dpi=100)


if __name__ == "__main__":
    main(sys.argv[1])
