"""A script's trackers record nothing."""

import pytest

from tests.support.project import TRAINING


@pytest.mark.extended
def test_trackers_record_nothing_even_where_the_script_names_their_places(scripts, tmp_path_factory):
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    tracking = f"""
import mlflow, wandb
from torch.utils.tensorboard import SummaryWriter
assert wandb.init(mode="offline", dir={str(elsewhere)!r}).disabled
mlflow.set_tracking_uri("sqlite:///{elsewhere}/mlflow.db")
mlflow.set_experiment("mine")
mlflow.log_metric("loss", 1)
with SummaryWriter({str(elsewhere)!r}) as writer:
    writer.add_scalar("loss", 1)
open(SummaryWriter().log_dir + "/arguments.txt", "w").close()
"""
    scripts.project.write("train.py", tracking + TRAINING)

    done = scripts.sweep("measure.max_sets=1 task.protect=false", "train.py")

    assert done.statuses == {"eager": "ok"} and not any(elsewhere.iterdir()), done.said
