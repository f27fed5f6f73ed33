"""The jobs that read a workload, each with its warm-up and with its data put in place."""

import math
from typing import Any

from benchmarks.jobs import Job
from benchmarks.servers import Hub
from benchmarks.session import Session
from benchmarks.workloads import Workload


def on_hub(
    session: Session,
    contender: str,
    workload: Workload,
    *,
    hub: Hub | None = None,
    limit: float = math.inf,
    **options: Any,
) -> Job:
    """A reader of the repo that `hubzarr.upload` makes."""
    arguments = {"repo": session.published(workload, hub), "columns": workload.kind.columns}
    warm_up: dict[str, Any] = {"repo": session.published(workload.tiny, hub)}
    if "rows" in options:
        warm_up["rows"] = [0, 5]
    return Job(contender, arguments | options, warm_up, limit)


def hubzarr(session: Session, workload: Workload, hub: Hub | None = None, **options: Any) -> Job:
    return on_hub(session, "ours.batches", workload, hub=hub, batch=workload.kind.batch, **options)


def tensorstore(session: Session, workload: Workload, hub: Hub) -> Job:
    url, tiny = (
        f"{hub.direct}/{session.packed(each).relative_to(session.work).as_posix()}"
        for each in (workload, workload.tiny)
    )
    return Job("tensorstore.blocks", {"url": url, "columns": workload.kind.columns}, {"url": tiny})


def datasets(session: Session, contender: str, workload: Workload, limit: float = math.inf) -> Job:
    arguments = {"repo": session.published_parquet(workload), "columns": workload.kind.columns}
    return Job(contender, arguments, {"repo": session.published_parquet(workload.tiny)}, limit)
