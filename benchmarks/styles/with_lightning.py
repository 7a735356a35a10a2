"""Lightning's trainer, with validation and its checkpoints. The flag is the number of workers."""

import sys

import lightning
import torch
from parts import Rows, mlp
from torch.utils.data import DataLoader


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = mlp()

    def training_step(self, batch):
        return torch.nn.functional.cross_entropy(self.net(batch[0]), batch[1])

    def validation_step(self, batch):
        self.log("loss", self.training_step(batch))

    def on_train_epoch_end(self):
        print(self.current_epoch, flush=True)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


loaders = (DataLoader(Rows(count, wait_ms=0.2), 16, num_workers=int(sys.argv[1])) for count in (960, 320))
options = {"enable_progress_bar": False, "enable_model_summary": False, "logger": False}
lightning.Trainer(max_epochs=10_000, accelerator="cpu", **options).fit(Classifier(), *loaders)
