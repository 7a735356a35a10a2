"""The tests' own fork servers. If they hid processes, every check that a sweep leaves none would pass."""

import signal
import sys

import pytest

from tests.support import forks
from tests.support.project import wait_until


@pytest.mark.skipif(sys.platform != "linux", reason="only there are commands forked")
def test_a_project_finds_its_forked_controller_template_and_replicate(project):
    project.write("net.py", "import time\ndef build():\n    open('building', 'w')\n    time.sleep(600)")
    model = "model=custom", "model.factory=net.py:build", "model.input_shape=[1]", "measure.templates=1"
    process = project.start(*project.sweep_arguments(*model))
    wait_until((project.path / "building").exists)
    servers = [found.cmdline()[3] for found in project.processes() if "tests.support.fork_server" in found.cmdline()]
    assert sorted(servers) == ["controller", "template", "template"]
    process.kill()
    assert project.finish(process).status == -signal.SIGKILL
    wait_until(lambda: not project.processes(), 15)


def test_a_script_gets_its_arguments_its_streams_and_its_status_and_none_of_the_runner(project):
    script = project.write("plain.py", "import sys\nprint(sys.argv[1:], 'runner' in sys.modules)\nsys.exit('failed')")
    done = forks.run_with_torch(script, "a")
    assert (done.returncode, done.stdout, done.stderr) == (1, "['a'] False\n", "failed\n")
