"""A JavaScript reader, on a page of another origin. First: npm install --prefix tests/browser"""

import base64
import json
import os
import re
import shutil
import subprocess
import threading
from pathlib import Path

import numpy as np
import pytest
import zarr

import hubzarr
from hubzarr.testing import Fault
from support.files import serving
from support.stores import REPO, write_store

HERE = Path(__file__).parent
VALUES = np.arange(40 * 6, dtype="i4").reshape(40, 6)

pytestmark = pytest.mark.skipif(
    not (shutil.which("chromium") and (HERE / "node_modules" / "zarrita").is_dir()),
    reason="needs chromium, and `npm install --prefix tests/browser`",
)


def in_chromium(arrays, profile):
    flags = [
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update"),
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        *("--enable-logging=stderr", f"--user-data-dir={profile}"),
        *["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0),
    ]
    with serving(HERE) as (web, _):
        page = f"{web}/zarrita.html#{base64.b64encode(json.dumps(arrays).encode()).decode()}"
        browser = subprocess.Popen(["chromium", *flags, page], stderr=subprocess.PIPE, text=True)
        (timer := threading.Timer(120, browser.terminate)).start()
        with browser:
            for line in browser.stderr:
                if found := re.search(r"results:([\w+/=]+)", line):
                    timer.cancel()
                    browser.terminate()
                    return json.loads(base64.b64decode(found[1]))
                print(line, end="")
    pytest.fail("The page gave no results.")


def test_zarrita_reads_a_private_repo_and_sees_its_failures(hub, tmp_path):
    write_store(tmp_path / "repo/v2.zarr", {"loose": VALUES})
    group = zarr.open_group(tmp_path / "repo/v3.zarr", mode="w")
    for name in ("table_last", "failing"):
        group.create_array(name, data=VALUES, chunks=(5, 6), shards=(20, 6))
    sparse = group.create_array("sparse", shape=(40, 6), dtype="i4", chunks=(5, 6), shards=(20, 6))
    sparse[:5] = VALUES[:5]
    hub.create_repo(REPO, private=True)
    hub.put(REPO, tmp_path / "repo")
    hubzarr.index(REPO, preview=False)
    hubzarr.upload(tmp_path / "repo/v2.zarr", REPO, name="ours", config="ours", preview=False)
    hub.faults.append(Fault(500, path="failing/c", times=None))

    with hubzarr.serve(REPO) as server:
        ours = next(url for path, url in server.stores.items() if "ours" in path)
        v3 = server.stores["v3.zarr"]
        arrays = {
            "loose": {"url": f"{server.url}/v2.zarr/loose"},
            "packed": {"url": f"{ours}/loose"},
            "by_head": {"url": f"{v3}/table_last"},
            "by_suffix": {"url": f"{v3}/table_last", "useSuffixRequest": True},
            "sparse": {"url": f"{v3}/sparse"},
            "failing": {"url": f"{v3}/failing"},
            "no_secret": {"url": f"{server.url.rpartition('/')[0]}/v3.zarr/table_last"},
        }
        results = in_chromium(arrays, tmp_path / "profile")

    assert "502" in results.pop("failing")
    assert "Failed to fetch" in results.pop("no_secret")
    assert results.pop("sparse") == (VALUES[:5] ** 2).sum()
    assert results == dict.fromkeys(["loose", "packed", "by_head", "by_suffix"], (VALUES**2).sum())
