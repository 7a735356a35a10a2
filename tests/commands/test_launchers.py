"""Hydra's launchers and callbacks, without a cluster."""

TWO_GROUPS = "model=pointwise_mlp", "batch_size=1,2", "label=a,b"


def test_a_remote_launcher_gets_a_job_for_each_group(project):
    done = project.sweep(*TWO_GROUPS, "hydra/launcher=submitit_local")
    assert (done.status, done.results["launched_elsewhere"]) == (0, True), done.said
    assert [cell["speedup"] is not None for cell in done.cells.values()] == [False, True] * 2
    assert len(list(done.folder.glob(".submitit/*/*_result.pkl"))) == 2


def test_callbacks_see_each_group_as_a_job_and_the_sweeps_end_last(project):
    project.write(
        "watcher.py",
        """
        from pathlib import Path
        from hydra.experimental.callback import Callback

        def note(event):
            print(event, len(list(Path().glob("out1/samples/*"))), file=open("events", "a"))

        class Watcher(Callback):
            def on_multirun_start(self, **_): note("start")
            def on_job_end(self, **_): note("job")
            def on_multirun_end(self, **_): note("end")
        """,
    )
    done = project.sweep(*TWO_GROUPS, "+hydra.callbacks.watcher._target_=watcher.Watcher")
    assert done.status == 0, done.said
    assert (project.path / "events").read_text().splitlines() == ["start 0", "job 1", "job 2", "end 2"]
