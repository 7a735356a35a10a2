import contextlib
import gc
import os
import shlex
import signal
import subprocess
import sys
import uuid

import psutil
import pytest
from hypothesis.internal.conjecture import providers

from runner import system
from runner.records.protocol import BUILT_FOLDER, GROUP_FOLDER
from tests.support import caches, calm, forks
from tests.support.project import Project

COLD_MARKERS = {"cold", "extended", "cluster"}


@pytest.fixture(scope="session", autouse=True)
def own_environment(tmp_path_factory):
    """Tests run side by side, so each process has its own lock."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TORCH_MATRIX_LOCK_DIR", str(tmp_path_factory.mktemp("locks")))
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        patch.setattr(sys, "orig_argv", ["python", "-m", "runner"])  # printed commands start as this process did
        yield
    assert not os.environ.get("WITHOUT_TORCH") or "torch" not in sys.modules


@pytest.fixture(autouse=True)
def group_folder(tmp_path_factory, monkeypatch):
    """For replicates that run in this process."""
    for variable in GROUP_FOLDER, BUILT_FOLDER:
        monkeypatch.setenv(variable, str(tmp_path_factory.getbasetemp() / "groups" / uuid.uuid4().hex))


@pytest.fixture(autouse=True)
def posix_quotes(monkeypatch):
    """The commands that tests expect are spelled for a POSIX shell, on Windows too."""
    monkeypatch.setattr(system, "quoted", shlex.quote)


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    yield project
    for process in project.processes() if project.has_started else ():  # only after a failure is there any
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
    signal.signal(signal.SIGINT, signal.default_int_handler)  # run in the background, children would ignore it
    # Before collecting imports torch and MLflow. Tests run side by side, so each process keeps to one thread.
    os.environ.update(OMP_NUM_THREADS="1", COLUMNS="80")
    os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each of many processes compiles the package
    if sys.platform == "linux" and not hasattr(config, "workerinput"):  # xdist's workers share these servers
        stack = contextlib.ExitStack()
        config.add_cleanup(stack.close)
        os.environ[forks.SERVERS] = stack.enter_context(forks.servers())
    gc.set_threshold(50_000)  # as the controller does: Hydra and imports make many objects and little garbage
    caches.for_hydra()
    calm.script_a_calm_machine()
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
