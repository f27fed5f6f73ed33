"""The round trip on the real Hub. It writes to the repo that you name, and runs only if you do:

HUBZARR_LIVE_REPO=you/scratch HUBZARR_LIVE_TOKEN=hf_... pytest tests/project/test_live_hub.py
"""

import os
import uuid

import numpy as np
import pytest
import zarr

import hubzarr
from support.stores import sample_arrays, write_store

REPO, TOKEN = os.environ.get("HUBZARR_LIVE_REPO"), os.environ.get("HUBZARR_LIVE_TOKEN")


def round_trip(tmp_path, repo, token, endpoint):
    arrays, name = sample_arrays(500), f"test_{uuid.uuid4().hex[:8]}"
    source = write_store(tmp_path / f"{name}.zarr", arrays)
    hubzarr.upload(source, repo, config=name, shard_size="16kB", token=token)
    try:
        hubzarr.verify(repo, source, token=token)
        for streaming in (True, False):
            dataset = hubzarr.load(repo, name, streaming=streaming, token=token)
            np.testing.assert_array_equal(dataset["image"], arrays["image"])
        url = f"hf://datasets/{repo}/{name}/train/{name}.zarr"
        stock = zarr.open_group(
            url, mode="r", storage_options={"token": token, "endpoint": endpoint}
        )
        np.testing.assert_array_equal(stock["label"][:], arrays["label"])
    finally:
        hubzarr.remove(repo, name, token=token)


@pytest.mark.skipif(not (REPO and TOKEN), reason="set HUBZARR_LIVE_REPO and HUBZARR_LIVE_TOKEN")
def test_on_the_live_hub(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", "https://huggingface.co")
    round_trip(tmp_path, REPO, TOKEN, "https://huggingface.co")


def test_the_same_steps_on_the_stand_in(tmp_path, hub):
    round_trip(tmp_path, "org/data", hub.token, hub.endpoint)
