"""A store of nightly sweeps, made of the runs that the first release logged for tests/stored/format-1."""

import json
import math
import os
import random
from pathlib import Path

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

from mlflow import MlflowClient
from mlflow.entities import Metric, Param

from runner.tracking import store

SWEEP, *CELLS = json.loads((Path(__file__).parent.parent / "stored" / "runs-of-39fb0a6.json").read_text())
FIRST_NIGHT_MS, DAY_MS = 1_767_232_800_000, 86_400_000  # 2026-01-01


class Nightly:
    def __init__(self, file, experiment="nightly"):
        uri = f"sqlite:///{file}"
        store.prepare(uri)
        self.client = MlflowClient(uri)
        self._experiment = store.experiment_id(self.client, uri, experiment)

    def log(self, night, factors, sweep_params=None, cell_params=None, sweep_tags=None, **cell_tags):
        """A cell for each factor, whose step takes that many times its stored time."""
        self._run(night, SWEEP, sweep_params or {}, sweep_tags or {}, 1)
        for index, factor in enumerate(factors):
            cell = CELLS[index % len(CELLS)]
            own_id = {"cell_id": f"{cell['tags']['cell_id']}-{index}"} if index >= len(CELLS) else {}
            self._run(night, cell, cell_params or {}, own_id | cell_tags, factor)

    def _run(self, night, stored, params, tags, factor):
        started = FIRST_NIGHT_MS + night * DAY_MS
        run = self.client.create_run(self._experiment, started, stored["tags"] | tags | {"sweep_id": f"night-{night}"})
        metrics = {key: value * factor if "step_ms" in key else value for key, value in stored["metrics"].items()}
        self.client.log_batch(
            run.info.run_id,
            [Metric(key, value, started, 0) for key, value in metrics.items()],
            [Param(*item) for item in (stored["params"] | params).items()],
        )


def log_year(file):
    nightly, chance = Nightly(file), random.Random(0)
    for night in range(365):
        nightly.log(night, [math.exp(chance.gauss(0, 0.03)) * (1.1 if night > 200 else 1) for _ in range(10)])
