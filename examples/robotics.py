"""Sample as Diffusion Policy does, two observations and the next actions, and train a policy.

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
    episodes = steps.train_test_split(0.1, seed=0, by="episode")
    stats = episodes["train"].statistics("data/*", per=0)
    # Only two states are fetched for eight actions, and no window leaves its episode.
    offsets = {"data/state": [-1, 0], "data/action": range(8)}
    windows, held_out = (
        part.normalize(stats).window(offsets=offsets, edge="pad") for part in episodes.values()
    )
    windows = windows.shuffle(seed=0)
    batches = windows.to_torch(batch_size=32)  # splits itself among workers and ranks
    loader = DataLoader(batches, batch_size=None, num_workers=2, persistent_workers=True)

    torch.manual_seed(0)
    policy = torch.nn.Linear(2 * 2, 8 * 2)
    optimizer = torch.optim.Adam(policy.parameters(), lr=0.02)

    def loss_of(batch: dict[str, torch.Tensor]) -> torch.Tensor:
        actions = policy(batch["data/state"].flatten(1)).view_as(batch["data/action"])
        return (actions - batch["data/action"])[~batch["data/action_is_pad"]].square().mean()

    (unseen,) = held_out.to_torch(batch_size=len(held_out))
    before = loss_of(unseen).item()
    for epoch in range(4):
        batches.set_epoch(epoch)
        for batch in loader:
            optimizer.zero_grad()
            loss_of(batch).backward()
            optimizer.step()
        print(f"Epoch {epoch}: a loss of {loss_of(unseen).item():.5f} on unseen episodes")
    print("The policy has learned." if loss_of(unseen) < before / 10 else "The policy is stuck.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, LocalHub():
        hubzarr.upload(write_buffer(Path(scratch, "reach.zarr")), "me/reach")
        train("me/reach")
