"""Train a small policy on padded windows of a replay buffer, as Diffusion Policy samples them.

Needs torch. ``LocalHub`` stands in for the Hub: leave it out to publish for real.
"""

import tempfile
from pathlib import Path

import numpy as np
import torch
import zarr
from torch.utils.data import DataLoader

import hubzarr
from hubzarr.testing import LocalHub


def write_buffer(path: Path) -> Path:
    """Episodes in which an arm moves a tenth of the way to the origin at each step."""
    rng = np.random.default_rng(0)
    lengths = rng.integers(10, 20, size=60)
    states = np.concatenate([rng.normal(size=2) * 0.9 ** np.arange(n)[:, None] for n in lengths])
    buffer = zarr.open_group(path, mode="w", zarr_format=2)
    buffer.create_array("data/state", data=states.astype("float32"), chunks=(32, 2))
    buffer.create_array("data/action", data=(-0.1 * states).astype("float32"), chunks=(32, 2))
    buffer.create_array("meta/episode_ends", data=np.cumsum(lengths))
    return path


def train(repo: str) -> None:
    steps = hubzarr.load(repo, streaming=True)
    windows = steps.window(4, pad=(1, 2)).shuffle(seed=0)  # none crosses an episode's end
    batches = windows.to_torch(batch_size=32)  # splits itself among workers and ranks
    loader = DataLoader(batches, batch_size=None, num_workers=2, persistent_workers=True)

    torch.manual_seed(0)
    policy = torch.nn.Linear(2 * 2, 3 * 2)  # from two states to three actions
    optimizer = torch.optim.Adam(policy.parameters(), lr=0.02)
    losses = []
    for epoch in range(4):
        batches.set_epoch(epoch)
        total = 0.0
        for batch in loader:
            states, actions = batch["data/state"][:, :2], batch["data/action"][:, 1:]
            loss = torch.nn.functional.mse_loss(policy(states.flatten(1)), actions.flatten(1))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item()
        losses.append(total / len(loader))
        print(f"Epoch {epoch}: loss {losses[-1]:.5f}")
    print("The policy has learned." if losses[-1] < losses[0] / 10 else "The policy is stuck.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, LocalHub():
        hubzarr.upload(write_buffer(Path(scratch, "reach.zarr")), "me/reach")
        train("me/reach")
