"""What a host is asked to do."""

import dataclasses
import math
import time
from dataclasses import dataclass, field

from runner.engine import environments
from runner.masking import vault
from runner.records.locks import Request
from runner.records.results import Results
from runner.records.setup import LOCAL, Setup

# In a sweep's folder, the files that go on growing. A host gets them so far, and sends what it adds.
GROWING = ("samples/*.jsonl", "jobs/journal.jsonl")
EVIDENCE_FILES = "jobs/builds/*/evidence.json"  # a resumed search holds its winner's trial against these
ARRIVED = "jobs/builds/arrived"  # the folder that `best` hands over, until it is whole


@dataclass(frozen=True)
class Order:
    host: str
    results: Results  # with only the host's cells
    setups: list[Setup]  # to prepare for
    requests: dict[str, Request]
    is_a_search: bool = False
    left_s: float | None = None  # of limit.time_s
    secrets: dict[str, str] = field(default_factory=dict)  # they stay in memory there


def for_sweep(results: Results, deadline: float) -> list[Order]:
    orders = []
    for host, own in results.by_host().items():
        setups = [cell.setup for cell in own.cells if cell.status == "pending"]
        if host != LOCAL and setups:
            orders.append(order_for(own, setups, deadline))
    return orders


def order_for(results: Results, setups: list[Setup], deadline: float, is_a_search: bool = False) -> Order:
    return Order(
        host=setups[0].host,
        results=dataclasses.replace(results, tracking=None),
        setups=setups,
        requests=environments.requests_for(setups, results.locks),
        is_a_search=is_a_search,
        left_s=None if math.isinf(deadline) else deadline - time.monotonic(),
        secrets=vault.kept(),
    )
