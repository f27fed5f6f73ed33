"""The jobs that read a workload, each with its warm-up and with its data put in place."""

import math
from typing import Any

from benchmarks.cdn import Link
from benchmarks.jobs import Job
from benchmarks.servers import Hub
from benchmarks.session import Session
from benchmarks.workloads import Workload


def on_hub(
    session: Session,
    contender: str,
    workload: Workload,
    link: Link | None,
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
    return Job(contender, arguments | options, warm_up, limit, link)


def hubzarr(session: Session, workload: Workload, link: Link, **options: Any) -> Job:
    return on_hub(session, "ours.batches", workload, link, batch=workload.kind.batch, **options)


def tensorstore(
    session: Session, contender: str, workload: Workload, link: Link, **options: Any
) -> Job:
    url, tiny = (
        f"{session.hub.cdn.files[link]}/{session.packed(each).relative_to(session.work)}"
        for each in (workload, workload.tiny)
    )
    warm_up = {"url": tiny} | ({"rows": [0, 5]} if "rows" in options else {})
    arguments = {"url": url, "columns": workload.kind.columns} | options
    return Job(f"tensorstore.{contender}", arguments, warm_up, link=link)


def datasets(
    session: Session, contender: str, workload: Workload, link: Link, limit: float = math.inf
) -> Job:
    arguments = {"repo": session.published_parquet(workload), "columns": workload.kind.columns}
    warm_up = {"repo": session.published_parquet(workload.tiny)}
    return Job(contender, arguments, warm_up, limit, link)
