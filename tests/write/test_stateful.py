"""Random histories of a repo, checked at each step against a dict of NumPy arrays."""

import itertools
import random
from dataclasses import dataclass
from functools import partial

import pytest
from huggingface_hub import HfApi

import hubzarr
from hubzarr import HubzarrError, limits
from hubzarr.testing import Fault
from support.publishing import (
    SMALL,
    before_commit,
    finishes_within,
    joined,
    loaded,
    same,
    source,
    stock_views,
)
from support.stores import REPO


@dataclass
class Step:
    name: str
    run: partial
    result: dict | None  # the store's arrays afterwards


class History:
    def __init__(self, hub, folder, seed):
        self.hub, self.folder, self.random = hub, folder, random.Random(seed)
        self.seeds, self.model, self.unfinished = itertools.count(), {}, {}

    def plan(self, name):
        kind = self.random.choice(["overwrite", "append", "append", "remove"])
        if kind == "remove" and name in self.model:
            return Step(name, partial(hubzarr.remove, REPO, name), None)
        store, arrays = source(self.folder, self.random.randint(1, 70), next(self.seeds))
        if kind == "append" and name in self.model:
            arrays = joined(self.model[name], arrays)
        flags = {} if kind == "remove" else {kind: True}
        return Step(name, partial(hubzarr.upload, store, REPO, name=name, **flags, **SMALL), arrays)

    def landed(self, step):
        self.unfinished.pop(step.name, None)
        self.model.pop(step.name, None)
        if step.result is not None:
            self.model[step.name] = step.result

    def finish(self, step):
        step.run()
        self.landed(step)

    def interrupt(self, step):
        if finishes_within(self.random.randint(1, 2), step.run):
            self.landed(step)
        else:
            self.unfinished[step.name] = step

    def resume(self, step):
        self.finish(self.unfinished.get(step.name, step))

    def lose_a_reply(self, step):
        self.hub.faults.append(Fault("lost-reply", "commit", skip=self.random.randint(0, 1)))
        self.finish(step)

    def race(self, step):
        rival = self.plan(self.random.choice("ab"))
        before_commit(self.hub, partial(self.finish, rival))
        if rival.name == step.name and (rival.result or step.result):
            with pytest.raises(HubzarrError, match="Another upload changed"):
                step.run()
        else:
            self.finish(step)

    def check(self):
        for name, arrays in self.model.items():
            assert same(loaded(data_files=name), arrays)
        if self.model:
            total = sum(len(arrays["label"]) for arrays in self.model.values())
            assert len(hubzarr.load(REPO, streaming=True)) == total
        for name in "ab":
            _, found = stock_views(self.hub.files(REPO), folder=f"{name}.zarr")
            if name in self.unfinished:
                versions = filter(None, [self.model.get(name), self.unfinished[name].result])
                assert not found or any(same(found, {k: v[k] for k in found}) for v in versions)
            else:
                assert same(found, self.model.get(name, {}))


@pytest.mark.parametrize("seed", range(3))
def test_a_random_history_reads_as_its_model(hub, tmp_path, monkeypatch, seed):
    monkeypatch.setattr(limits, "COMMIT_OPERATIONS", 5)
    history = History(hub, tmp_path, seed)
    history.finish(history.plan("a"))
    ways = [
        history.interrupt,
        history.interrupt,
        history.resume,
        history.lose_a_reply,
        history.race,
    ]
    for _ in range(14):
        history.random.choice(ways)(history.plan(history.random.choice("ab")))
        hub.faults.clear()
        history.check()
    for step in list(history.unfinished.values()):
        history.finish(step)
    HfApi().super_squash_history(REPO, repo_type="dataset")
    history.check()
    assert hub.branches(REPO) == ["main"]
