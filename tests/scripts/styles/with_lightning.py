"""Lightning's Trainer, which calls the optimizer with a closure, and logs and saves by itself."""

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(8, 32), nn.Tanh(), nn.Linear(32, 1))

    def training_step(self, batch, index):
        self.log("loss", loss := nn.functional.mse_loss(self.layers(batch[0]), batch[1]))
        return loss

    def validation_step(self, batch, index):
        self.log("validation loss", nn.functional.mse_loss(self.layers(batch[0]), batch[1]))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


rows = torch.randn(128, 8)
loader = DataLoader(TensorDataset(rows, rows.sum(1, keepdim=True)), 8)
lightning.Trainer(max_epochs=1000, accumulate_grad_batches=2, accelerator="cpu").fit(Regression(), loader, loader)
