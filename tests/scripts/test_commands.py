"""A script under `best`, a gate and `reproduce`; and what is said when it does not train."""

import shutil
import subprocess

import pytest

from runner.records.errors import UserError
from runner.render.sweep import command_lines
from tests.support import forks
from tests.support.project import wait_until
from tests.support.records import planned

SURE = "measure.min_sets=5 measure.max_sets=5"
TROUBLES = """
import sys, time, torch
print("loading the data")
model, trouble = torch.nn.Linear(2, 2), sys.argv[1]
optimizer = torch.optim.SGD(model.parameters(), 0.1)
if trouble == "asks":
    input("Overwrite? ")
if trouble == "exits":
    sys.exit(2)
for step in range(3 if trouble == "ends" else 10**9):
    model(torch.ones(3 if trouble == "crashes" else 2)).sum().backward()
    time.sleep(0.01) if trouble == "idles" else optimizer.step()
"""


def test_a_script_that_does_not_train_gets_its_reason_its_last_lines_and_the_fix(scripts):
    scripts.project.write("train.py", TROUBLES)

    done = scripts.sweep("+args.it=ends,crashes,asks,exits,idles measure.timeout_s=3", "train.py {it}")

    expected = {
        "ends": "ended after 3 steps, too soon to be measured; give it more epochs",
        "crashes": "cannot be multiplied (1x3 and 2x2) at train.py:10",
        "asks": "waits for input at train.py:6; pass it as an argument",
        "exits": "exited with 2",
        "idles": "and no optimizer; add task.which_optimizer=none",
    }
    for trouble, said in expected.items():
        reason = done.cells[f"it={trouble}"]["reason"]
        assert said in reason and "Its last lines: loading the data" in reason, reason
    assert done.status == 3 and not scripts.project.processes()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--", "comes python and your script"),
        ("-- bash epochs.sh", "comes python and your script"),
        ("-- python -c pass", "a file, or -m and a module"),
        ("-- python epoch.py", "There is no Python file epoch.py"),
        ("-- python epochs.py {lr}", "+args.lr=a,b"),
        ("+args.lr=1,2 -- python epochs.py", "Put {lr} into its command"),
        ("batch_size=1,2 -- python epochs.py", "Put {batch_size} into its command"),
        ("model=resnet18 -- python epochs.py", "brings its own model"),
        ("task=script", "end the command with"),
        ("task.protect=never -- python epochs.py", "it takes true or false"),
    ],
)
def test_mistakes_are_refused(scripts, monkeypatch, arguments, message):
    monkeypatch.chdir(scripts.project.path)
    with pytest.raises(UserError) as refused:
        planned(*arguments.split())
    assert message in str(refused.value)


def test_a_module_is_found_on_pythonpath(scripts, monkeypatch):
    scripts.project.write("code/pkg/__main__.py", "")
    monkeypatch.chdir(scripts.project.path / "data")
    monkeypatch.setenv("PYTHONPATH", "../code")

    assert planned("--", "python", "-m", "pkg").cells[0].setup.model.title == "../code/pkg/__main__.py"


def test_the_scripts_own_arguments_stay_last_and_as_they_are():
    arguments = ["-m", "mode=eager", "gate=false", "--", "python", "-m", "train", "gate=no"]

    assert command_lines.in_turns(arguments, "revision", ["a", "b"]).endswith("gate=true -- python -m train gate=no")


def test_best_gives_lines_and_flags_that_work_in_a_plain_run(scripts):
    slow_unless_fused = "time.sleep(options.wait_ms / 1000 + 0.008 * (not optimizer.defaults['fused']))"
    file = scripts.project.path / "epochs.py"
    caches = "import os, pathlib\n"  # as Inductor does, whose cache a search keeps in the project
    caches += "cache = pathlib.Path(os.environ.get('TORCHINDUCTOR_CACHE_DIR', '.')).resolve()\n"
    caches += "(cache / 'locks').mkdir(parents=True, exist_ok=True)\n"
    file.write_text(caches + file.read_text().replace("time.sleep(options.wait_ms / 1000)", slow_unless_fused))
    narrowed = "mode=eager memory_format=contiguous task.workers=null threads=auto"

    done = scripts.sweep(f"+args.wait=12,2 {narrowed} {SURE}", "epochs.py --wait-ms {wait}", first=["best"])

    assert done.status == 0 and "wait=2 fused=true is the best way" in done.said, done.said
    assert "import best best.apply()" in done.said and "steps: python epochs.py --wait-ms 2" in done.said
    assert len((done.folder / "best.py").read_text().splitlines()) <= 120
    shutil.copy(done.folder / "best.py", scripts.project.path)
    file.write_text(
        f"import best\nbest.apply()\n{file.read_text()}".replace(
            "        model.train()", "        print(optimizer.defaults)"
        )
    )
    ran = forks.run_with_torch(file, "--epochs", "1", cwd=scripts.project.path)
    assert ran.returncode == 0 and "'fused': True" in ran.stdout, ran.stderr


def test_a_gate_compares_revisions_on_untracked_data_and_reproduce_needs_trust(scripts):
    project = scripts.project
    file = project.path / "epochs.py"
    reading = "options = parser.parse_known_args()[0]\n    options.wait_ms = float(Path('wait.json').read_text())"
    file.write_text(file.read_text().replace("options = parser.parse_args()", reading))
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    subprocess.run([*git, "init", "--quiet"], cwd=project.path, check=True)
    for wait_ms in "1", "12":
        project.write("wait.json", wait_ms)
        subprocess.run([*git, "add", "epochs.py", "wait.json"], cwd=project.path, check=True)
        subprocess.run([*git, "commit", "--quiet", "--message", wait_ms], cwd=project.path, check=True)
    file.write_text("unfinished work")

    done = scripts.sweep(f"revision=HEAD~1,HEAD gate=true {SURE}", "epochs.py --config wait.json")

    assert done.status == 4 and done.cells["revision=HEAD"]["deviation"]["same"], done.said
    assert "--trust" in project.run("reproduce", "out1").said
    again = project.run("reproduce", "out1", "--trust", "tracking=none", "--out", "again", folder="again")
    assert again.cells["revision=HEAD"]["speedup"]["value"] < 0.5, again.said


def test_a_killed_sweep_of_a_script_is_resumed(scripts):
    project = scripts.project
    process = project.start(*project.sweep_arguments(*SURE.split()), "--", "python", "epochs.py", "--wait-ms", "5")
    wait_until(lambda: any(file.stat().st_size for file in project.path.glob("out1/samples/*.jsonl")))
    process.kill()
    project.finish(process)

    done = project.run("resume", "out1", folder="out1")

    assert done.cells["eager"]["replicates"] == 5, done.said
