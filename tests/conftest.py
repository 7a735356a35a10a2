import contextlib
import gc
import os
import signal
import subprocess
import sys
import uuid

import psutil
import pytest
from hypothesis.internal.conjecture import providers

from runner.records.protocol import GROUP_FOLDER
from tests.support import forks, hydra_cache
from tests.support.project import Project

COLD_MARKERS = {"cold", "extended", "cluster"}


@pytest.fixture(scope="session", autouse=True)
def own_environment(tmp_path_factory):
    """Tests run side by side, so each process has its own lock."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # run in the background, children would ignore it
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TORCH_MATRIX_LOCK_DIR", str(tmp_path_factory.mktemp("locks")))
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        patch.setenv("ORT_DISABLE_TELEMETRY", "1")
        patch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        patch.setenv("COLUMNS", "80")
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # or each of many processes compiles the package
        patch.setattr(sys, "orig_argv", ["python", "-m", "runner"])  # printed commands start as this process did
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        yield
    assert not os.environ.get("WITHOUT_TORCH") or "torch" not in sys.modules


@pytest.fixture(scope="session", autouse=True)
def fork_servers(own_environment):
    with contextlib.ExitStack() as stack:
        if sys.platform == "linux":
            patch = stack.enter_context(pytest.MonkeyPatch.context())
            patch.setenv(forks.SERVERS, stack.enter_context(forks.servers()))
        yield


@pytest.fixture(autouse=True)
def group_folder(tmp_path_factory, monkeypatch):
    """For replicates that run in this process."""
    monkeypatch.setenv(GROUP_FOLDER, str(tmp_path_factory.getbasetemp() / "groups" / uuid.uuid4().hex))


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    yield project
    for process in project.processes():  # only after a failure is there any
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


@pytest.fixture
def in_process(project, monkeypatch):
    from tests.support.in_process import InProcess

    if not project.cold:
        monkeypatch.setattr(subprocess, "Popen", forks.Popen)  # for the trial of a folder that is handed over
    return InProcess(project, monkeypatch)


@pytest.fixture(scope="module")
def shared_project(tmp_path_factory):
    return Project(tmp_path_factory.mktemp("shared"))


@pytest.fixture
def page():
    from tests.support.browser import chromium_page

    with chromium_page() as opened:
        yield opened


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI installs all that the tests need, so there a skip is a fault."""
    report = yield
    if report.skipped and os.environ.get("NO_SKIPS"):
        report.outcome = "failed"
    return report


def pytest_configure(config):
    config.addinivalue_line("markers", "cold: its commands start in a new interpreter, not in a fork")
    # Before collecting imports torch and MLflow. Tests run side by side, so each process keeps to one thread.
    os.environ.update(OMP_NUM_THREADS="1", MLFLOW_DISABLE_TELEMETRY="true")
    gc.set_threshold(50_000)  # as the controller does: Hydra and imports make many objects and little garbage
    hydra_cache.install()
    # Hypothesis would draw numbers from whichever of our modules are imported, and its examples would vary.
    providers._get_local_constants = providers.Constants


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    Project.cold = any(marker.name in COLD_MARKERS for marker in item.iter_markers())


def pytest_collection_finish():
    gc.freeze()  # or every full collection would go through torch and MLflow


def pytest_collection_modifyitems(items):
    for item in items:
        if "page" in item.fixturenames:
            item.add_marker("slow")
            item.add_marker("extended")
