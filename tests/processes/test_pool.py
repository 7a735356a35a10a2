import contextlib
import os
import signal
from pathlib import Path

import psutil
import pytest

from runner.processes.pool import Pool
from runner.records.errors import CellError
from runner.worker.timing import footprint
from runner.worker.timing.footprint import Footprint
from tests.support.records import setup_of
from tests.support.tiny_models import SENTIMENT, text_model


def test_a_dead_template_fails_the_replicate_that_it_had_and_is_replaced(tmp_path):
    setup = setup_of("model=pointwise_mlp", "measure=quick")
    with Pool([setup], print) as pool:
        resolved = pool.machines()[setup.python].resolve(setup)
        orphan = pool.start(setup, 0, tmp_path / "log", "a")
        orphan.start(setup, resolved, "")
        (cached := pool.scratch / "cache of another").touch()
        template = psutil.Process(orphan.pid).parent()
        os.kill(template.pid, signal.SIGKILL)
        with pytest.raises(CellError, match="the process that imports torch for it died"):
            orphan.calls(1, 0)
        orphan.close()

        fresh = pool.start(setup, 0, tmp_path / "log", "a")
        assert len(fresh.start(setup, resolved, "").calls_ms) == 1
        assert "triton" not in Path(f"/proc/{fresh.pid}/maps").read_text()  # a plain program's memory has none
        assert psutil.Process(fresh.pid).ppid() != template.pid
        fresh.close()
        pool._template(setup.python, 0).close()
        assert cached.exists()


def test_a_replicate_says_how_far_it_is_and_its_time_is_summed_up(project):
    net = project.write("net.py", "import time, torch\nbuild = lambda: time.sleep(1.2) or torch.nn.Linear(2, 2)")
    setup, shown = setup_of("model=custom", f"model.factory={net}:build", "model.input_shape=[2]", "measure=quick"), []
    with Pool([setup], print) as pool:
        pool.activities.show = lambda text, is_timed: shown.append((text, is_timed))
        replicate = pool.start(setup, 0, project.path / "log", "a", title="eager")
        replicate.start(setup, pool.machines()[setup.python].resolve(setup), "")
        replicate.turn(100, 1, 1)
        replicate.close()

    assert ("eager: building the model", False) in shown and shown[-1] == ("eager: timing steps", True)
    assert pool.activities.seconds["building the model"] > 0.2 and pool.activities.seconds["timing steps"] >= 0.1


def test_templates_import_the_architecture_that_checking_the_settings_has_needed(project):
    model = text_model(project.path / "bert", **SENTIMENT)
    setup = setup_of("model=hf", f"model.name={model}", "model.sequence_length=8")

    def imported():
        with contextlib.closing(pool.start(setup, 0, project.path / "log", "a")) as replicate:
            return replicate.imported_architectures()

    with Pool([setup], print, templates=1) as pool:
        before = imported()
        pool.validate([setup])

        assert "transformers.models.bert.modeling_bert" in set(imported()) - set(before)


def test_a_late_import_for_the_model_adds_no_compiler_to_its_memory(monkeypatch):
    grown = iter([Footprint(100, {0: 0b001}), Footprint(400, {0: 0b011}), Footprint(420, {0: 0b111})])
    monkeypatch.setattr(footprint, "footprint", lambda: next(grown))
    monkeypatch.setattr(footprint, "AFTER", {})

    for stage in footprint.MODELS, footprint.COMPILERS, footprint.MODELS:
        footprint.note(stage, has_grown=True)

    assert footprint.AFTER[footprint.MODELS] == Footprint(120, {0: 0b101})
    assert footprint.AFTER[footprint.ALL] == Footprint(420, {0: 0b111})
