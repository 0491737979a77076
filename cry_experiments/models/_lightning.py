"""The training loop of every network."""

import logging
import math
import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any, cast

import numpy as np
import pytorch_lightning as pl
import torch
from lightning_fabric.plugins.environments.lightning import LightningEnvironment
from torch import Tensor, nn
from torch.optim import lr_scheduler

from cry_experiments.corpus.rows import Rows, in_blocks
from cry_experiments.job import Epoch, Job
from cry_experiments.models._base import Task
from cry_experiments.models._network import Network
from feature_store.errors import InputError

_BATCHES_IN_A_STEP = 32


def train(model: Network, network: nn.Module, task: Task, job: Job) -> None:
    """Trains `network` in place. With patience, it ends with the weights of its best epoch."""
    batches = Batches(model.batches(len(task.train)))
    learner = Learner(model, network.train(), task, job, len(batches.sizes))
    accelerator, _, number = job.device.partition(":")
    with _quietly_and_interruptibly(), without_denormals():
        pl.Trainer(
            max_epochs=learner.epochs,
            accelerator=accelerator,
            devices=[int(number)] if number else 1,
            barebones=True,
            plugins=[LightningEnvironment()],  # inside a SLURM job, Lightning would take over its signals and tasks
        ).fit(learner, batches)
    if learner.best_state:
        network.load_state_dict(learner.best_state)


class Batches:
    """Shuffled batches of row numbers, several to a step, because Lightning's cost for a step rivals a batch's."""

    def __init__(self, sizes: list[int]) -> None:
        self.sizes = sizes

    def __len__(self) -> int:
        return math.ceil(len(self.sizes) / _BATCHES_IN_A_STEP)

    def __iter__(self) -> Iterator[tuple[Tensor, ...]]:
        batches = torch.randperm(sum(self.sizes)).split(self.sizes)
        return (batches[block] for block in in_blocks(len(batches), _BATCHES_IN_A_STEP))


class Learner(pl.LightningModule):
    features: Tensor
    labels: Tensor
    class_weights: Tensor

    def __init__(self, model: Network, network: nn.Module, task: Task, job: Job, batches: int) -> None:
        super().__init__()
        self.model, self.network, self.task, self.job, self.batches = model, network, task, job, batches
        _, self.epochs = model.lengths(len(task.train))
        self.automatic_optimization = False
        self.register_buffer("features", torch.from_numpy(task.train.features))
        self.register_buffer("labels", torch.from_numpy(task.train.labels))
        self.register_buffer("class_weights", torch.tensor(task.class_weights, dtype=torch.float32))
        self.rng = np.random.default_rng(job.seed)
        self.batch_scores: list[Tensor] = []
        self.best_score, self.best_epoch = -math.inf, 0
        self.best_state: dict[str, Tensor] = {}

    def configure_optimizers(self) -> Any:
        model = self.model
        optimizer = torch.optim.AdamW(
            self.parameters(), model.learning_rate, weight_decay=model.weight_decay, fused=True
        )
        schedule: lr_scheduler.LRScheduler
        if model.schedule == "one_cycle":
            schedule = lr_scheduler.OneCycleLR(optimizer, model.learning_rate, total_steps=self.epochs * self.batches)
        else:
            decay = model.decay if model.schedule == "step" else 1
            schedule = lr_scheduler.StepLR(optimizer, model.decay_epochs * self.batches, decay)
        return [optimizer], [schedule]

    def training_step(self, batches: tuple[Tensor, ...], step: int) -> None:
        (optimizer,), schedule = self.trainer.optimizers, cast(lr_scheduler.LRScheduler, self.lr_schedulers())
        for rows in batches:
            optimizer.zero_grad()
            self._loss(self.features.index_select(0, rows), self.labels[rows]).backward()
            if self.model.gradient_clip:
                nn.utils.clip_grad_norm_(self.parameters(), self.model.gradient_clip)
            optimizer.step()
            schedule.step()

    def _loss(self, features: Tensor, labels: Tensor) -> Tensor:
        targets = self.class_weights.diag()[labels]
        if self.model.mixup:
            shares = self.rng.beta(self.model.mixup, self.model.mixup, (len(labels), 1))
            share = torch.from_numpy(np.maximum(shares, 1 - shares).astype(np.float32)).to(self.device)
            features, targets = (values.roll(1, 0).lerp(values, share) for values in (features, targets))
        if self.model.input_noise:
            features = features.add(torch.randn_like(features), alpha=self.model.input_noise)
        logits, penalty = self.model.forward(self.network, features)
        loss = nn.functional.cross_entropy(logits, targets) + penalty
        self.batch_scores.append(torch.stack([loss.detach(), (logits.argmax(dim=1) == labels).float().mean()]))
        return loss

    def on_train_epoch_end(self) -> None:
        epoch = self.current_epoch + 1
        loss, accuracy = torch.stack(self.batch_scores).mean(dim=0).tolist()
        self.batch_scores.clear()
        if not math.isfinite(loss):
            raise InputError(f"Training diverged in epoch {epoch}: the loss is {loss}. Lower learning_rate.")
        metrics = {"train_loss": loss, "batch_accuracy": accuracy}
        if self.task.validation:
            metrics |= self._validate(self.task.validation)
        if self.model.patience and self.task.validation:
            self._keep_if_best(metrics[self.model.monitor] * (-1 if self.model.monitor == "val_loss" else 1), epoch)
            self.trainer.should_stop = epoch - self.best_epoch >= self.model.patience
            metrics["best_epoch"] = self.best_epoch
        self.job.observer(Epoch(epoch, self.epochs, metrics))

    @torch.no_grad()
    def _validate(self, rows: Rows) -> dict[str, float]:
        self.network.eval()
        pieces = torch.from_numpy(rows.features).split(1024)
        logits = torch.cat([self.model.forward(self.network, piece.to(self.device))[0] for piece in pieces])
        self.network.train()
        labels = torch.from_numpy(rows.labels).to(self.device)
        right = (logits.argmax(dim=1) == labels).cpu().numpy()
        return {
            "val_loss": nn.functional.cross_entropy(logits, labels, self.class_weights).item(),
            "val_accuracy": float(right.mean()),
            "val_uar": float(np.mean([right[rows.labels == label].mean() for label in np.unique(rows.labels)])),
        }

    def _keep_if_best(self, score: float, epoch: int) -> None:
        if score > self.best_score:
            self.best_score, self.best_epoch, self.best_state = score, epoch, deepcopy(self.network.state_dict())


@contextmanager
def _quietly_and_interruptibly() -> Iterator[None]:
    """Lightning answers Ctrl-C by ignoring further ones and exiting, and SIGTERM by exiting with status 0."""
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    on_interrupt = signal.getsignal(signal.SIGINT)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="pytorch_lightning")
            yield
    except SystemExit as stop:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, on_interrupt)
        raise KeyboardInterrupt from stop


@contextmanager
def without_denormals() -> Iterator[None]:
    """Adam's averages for dead units decay into numbers that a CPU handles many times more slowly."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
