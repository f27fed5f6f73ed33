import os
import re
import shutil
import subprocess

import numpy as np
import pytest

from hubzarr import Column
from hubzarr.card.page import render_page
from hubzarr.read.dataset import Dataset
from support.viewer_samples import SampleOverview, make_split, make_store, numbers

MARKUP = "<script>alert(1)</script>\ud800"


def page(*splits):
    return render_page(SampleOverview(splits), "org/repo")


def test_the_page_is_self_contained_and_keeps_markup_as_text():
    data = {
        MARKUP: np.array([MARKUP]),
        "field": np.ones((1, 9, 9)),
        "none": np.full((1, 99), np.nan),
    }
    data |= {
        "day": np.array(["2020-01-02"], "M8[ns]"),
        "list": np.ma.array([[1, 2]], mask=[[0, 1]]),
    }
    html = page(
        make_split(data, about=MARKUP, name=MARKUP, stores=[make_store(MARKUP)]), numbers(0)
    )
    html.encode()
    assert "<script" not in html
    assert "2020-01-02" in html
    assert set(re.findall(r'(?:src|href)="(data:|#|.)', html)) == {"data:", "#"}


def test_the_page_stays_light():
    stores = [make_store(f"store{at}") for at in range(10_000)]
    wide = make_split({f"group/{at}": np.arange(100) for at in range(10_000)}, stores=stores)
    assert len(page(wide)) < 400_000
    assert "no Zarr stores" in page()


def test_the_notebook_shows_the_schema():
    class Images(Dataset):
        def __init__(self):
            pass

        def __len__(self):
            return 1200

        def _title(self):
            return MARKUP

        @property
        def schema(self):
            return {MARKUP: Column(np.dtype("uint8"), (3, None), ("c", "dim_2"), "image")}

    html = Images()._repr_html_()
    assert "<script" not in html
    assert "1,200 rows" in html
    assert "(c: 3, ?)" in html


@pytest.mark.parametrize("dark", [False, True])
def test_chromium_draws_the_page(dark, tmp_path):
    image_module = pytest.importorskip("PIL.Image")
    chromium = shutil.which("chromium") or pytest.skip("needs chromium")
    red = np.full((3, 16, 16, 3), (255, 0, 0), np.uint8)
    (tmp_path / "page.html").write_text(page(make_split({"image": red})), encoding="utf-8")
    flags = [
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update"),
        f"--user-data-dir={tmp_path / 'profile'}",
        f"--screenshot={tmp_path / 'page.png'}",
        f"--blink-settings=preferredColorScheme={0 if dark else 1}",
        "--window-size=1000,800",
    ]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")
    url = (tmp_path / "page.html").as_uri()
    subprocess.run([chromium, *flags, url], check=True, capture_output=True, timeout=120)
    pixels = np.asarray(image_module.open(tmp_path / "page.png").convert("RGB"))
    assert (pixels[0, 0].mean() < 128) == dark
    assert (pixels == (255, 0, 0)).all(axis=-1).sum() > 3 * 70 * 70
