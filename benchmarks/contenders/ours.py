"""hubzarr, with its defaults."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np

import hubzarr


def pack(source: str, target: str, **options: Any) -> None:
    hubzarr.pack(source, target, **options)


def upload(source: str, repo: str, **options: Any) -> None:
    hubzarr.upload(source, repo, **options)


def batches(
    repo: str,
    columns: list[str],
    batch: int,
    shuffle: bool = False,
    window: int = 0,
    **options: Any,
) -> Iterator[list[Any]]:
    dataset = hubzarr.load(repo, streaming=True, columns=columns, **options)
    if window:
        dataset = dataset.window(window)
    if shuffle:
        dataset = dataset.shuffle(seed=0)
    for values in dataset.iter(batch):
        yield [values[name] for name in columns]


def by_system_trust(**arguments: Any) -> Iterator[list[Any]]:
    """With no variable set. The benchmark's bundle stands where the system's would be found."""
    from hubzarr.storage.transport import routes

    if bundle := os.environ.get("SSL_CERT_FILE"):
        routes.SYSTEM_BUNDLES = (bundle,)
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        os.environ.pop(name, None)
    return batches(**arguments)


def rows(repo: str, columns: list[str]) -> Iterator[list[Any]]:
    """Loads every column, as the README's first example does."""
    for row in hubzarr.load(repo, streaming=True):
        yield [row[name][np.newaxis] for name in columns]


def pick(repo: str, columns: list[str], rows: list[int]) -> Iterator[list[Any]]:
    values = hubzarr.load(repo, streaming=True, columns=columns)[rows]
    yield [values[name] for name in columns]


def cells(repo: str, columns: list[str], batch: int) -> Iterator[list[Any]]:
    dataset = hubzarr.load(repo, streaming=True, columns=columns, sparse=True)
    for values in dataset.shuffle(seed=0).iter(batch):
        yield [values["X"]]
