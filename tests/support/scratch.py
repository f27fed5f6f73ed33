"""A repo and a bucket in which to try out what a Hub does: the real one, or the stand-in."""

import contextlib
import io
import time
import uuid
from typing import NamedTuple

import pyarrow.parquet as pq
from huggingface_hub import CommitOperationAdd, DatasetCard, HfApi, get_session

HOUR = 3600


class Answer(NamedTuple):
    """A reply, which prints without the signed link that its headers may have."""

    status: int
    headers: dict
    body: bytes

    def __repr__(self):
        return f"<{self.status}, {len(self.body)} bytes>"


class Scratch:
    """All that it writes goes by one random name: a branch, a config, or a folder of the bucket."""

    file_cap = 20_000  # the lowest that has been reported

    def __init__(self, endpoint, token, repo, bucket):
        self.endpoint, self.token, self.repo, self.bucket = endpoint, token, repo, bucket
        self.api, self.name = HfApi(endpoint, token), f"check_{uuid.uuid4().hex[:8]}"
        self.on_branch = {"repo_id": repo, "repo_type": "dataset", "revision": self.name}

    @contextlib.contextmanager
    def branch(self):
        self.api.create_branch(self.repo, branch=self.name, repo_type="dataset")
        try:
            yield
        finally:
            self.api.delete_branch(self.repo, branch=self.name, repo_type="dataset")

    @contextlib.contextmanager
    def bucket_folder(self):
        try:
            yield
        finally:
            if left := [*self.bucket_files(f"{self.name}/")]:
                self.api.batch_bucket_files(self.bucket, delete=left)

    def bucket_files(self, prefix):
        found = self.api.list_bucket_tree(self.bucket, prefix, recursive=True)
        return {file.path: file for file in found if file.type == "file"}

    def commit(self, operations):
        self.api.create_commit(operations=operations, commit_message="Test", **self.on_branch)

    def add(self, files):
        self.commit([CommitOperationAdd(path, data) for path, data in files.items()])

    def file(self, path):
        (found,) = self.api.get_paths_info(paths=[path], **self.on_branch)
        return found

    def ask(self, method, url, byte_range=None):
        """One request, on a connection of its own. Only the Hub gets the token."""
        headers = {"Connection": "close", "Accept-Encoding": "identity"}
        if url.startswith(f"{self.endpoint}/"):
            headers["Authorization"] = f"Bearer {self.token}"
        if byte_range:
            headers["Range"] = f"bytes={byte_range}"
        reply = get_session().request(
            method, url, headers=headers, follow_redirects=False, timeout=60
        )
        return Answer(reply.status_code, reply.headers, reply.content)

    def wait(self, seconds):
        time.sleep(seconds)

    def tags(self):
        return self.api.dataset_info(self.repo).tags

    def first_rows(self, config, split):
        """What the viewer shows, or None until it is ready."""
        reply = get_session().get(
            "https://datasets-server.huggingface.co/first-rows",
            params={"dataset": self.repo, "config": config, "split": split},
            headers={"Authorization": f"Bearer {self.token}"},
            timeout=60,
        )
        return reply.json() if reply.status_code == 200 else None


class StandIn(Scratch):
    """With time that passes at once, a low cap, and the viewer that LocalHub does not have."""

    file_cap, blob_lifetime = 40, 24 * HOUR

    def __init__(self, hub, repo, bucket):
        super().__init__(hub.endpoint, hub.token, repo, bucket)
        self.hub, self.waited = hub, 0

    def wait(self, seconds):
        self.waited += seconds
        if self.waited >= self.hub.link_lifetime:
            self.hub.expire_links()
        if self.waited >= self.blob_lifetime:
            self.hub.drop_uncommitted()

    def _card(self):
        return DatasetCard(self.hub.files(self.repo)["README.md"].decode()).data

    def tags(self):
        return [f"size_categories:{size}" for size in self._card().size_categories]

    def first_rows(self, config, split):
        from datasets import Features

        (files,) = (c["data_files"] for c in self._card()["configs"] if c["config_name"] == config)
        (path,) = (file["path"] for file in files if file["split"] == split)
        table = pq.read_table(io.BytesIO(self.hub.files(self.repo)[path]))
        features = Features.from_arrow_schema(table.schema).to_dict()
        return {
            "features": [{"name": name, "type": kind} for name, kind in features.items()],
            "rows": [{"row": row, "truncated_cells": []} for row in table.to_pylist()],
        }
