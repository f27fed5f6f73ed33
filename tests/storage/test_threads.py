"""The pool of background threads."""

import threading
from functools import partial

from hubzarr._common.threads import Pool


def test_waiting_tasks_go_by_priority_and_then_by_arrival():
    pool, gate, done = Pool(1), threading.Event(), []
    pool.submit(gate.wait)
    for priority, name in [(2, "c"), (1, "a"), (1, "b")]:
        pool.submit(partial(done.append, name), priority)
    gate.set()

    assert pool.run(done.copy, priority=3) == ["a", "b", "c"]


def test_light_work_stays_on_few_of_the_threads():
    pool, together = Pool(16), threading.Barrier(17)
    for _ in range(16):
        pool.submit(together.wait)
    together.wait()

    users = [pool.run(threading.get_ident) for _ in range(1000)]

    assert len({*users[-100:]}) <= 8
