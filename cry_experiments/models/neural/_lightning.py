"""The training loop of every network."""

import logging
import math
import signal
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from lightning_fabric.plugins.environments.lightning import LightningEnvironment
from torch import Tensor, nn
from torch.optim import lr_scheduler

from cry_experiments.common.progress import FitContext, ProgressEvent
from cry_experiments.data.rows import Rows, block_slices
from cry_experiments.models.base import TrainingData
from cry_experiments.models.neural._devices import rng_states, set_rng_states
from cry_experiments.models.neural._network import Network, Stage
from cry_experiments.models.neural._training import epoch_scores
from feature_store.errors import InputError
from feature_store.runtime.files import atomic_write

_BATCHES_IN_A_STEP = 32
_SECONDS_BETWEEN_CHECKPOINTS = 5


def train(model: Network, stage: Stage, data: TrainingData, context: FitContext) -> None:
    """Trains the stage's network in place. With patience, it ends with the weights of its best epoch."""
    batches = Batches(model.batches(len(data.train)))
    learner = Learner(model, stage, data, context, batches)
    learner.resume()
    accelerator, _, number = context.device.partition(":")
    with _quietly_and_interruptibly(), without_denormals():
        trainer = pl.Trainer(
            max_epochs=0 if learner.out_of_patience else len(stage.epochs) - len(learner.history),
            accelerator=accelerator,
            devices=[int(number)] if number else 1,
            barebones=True,
            plugins=[LightningEnvironment()],  # inside a SLURM job, Lightning would take over its signals and tasks
        )
        try:
            trainer.fit(learner, batches)
            if learner.best_state:
                stage.network.load_state_dict(learner.best_state)
        finally:
            for owner in (trainer, learner):  # they refer to each other, and would keep the rows through later fits
                vars(owner).clear()


class Batches:
    """Shuffled batches of row numbers, several to a step, because Lightning's cost for a step rivals a batch's."""

    def __init__(self, sizes: list[int]) -> None:
        self.sizes = sizes
        self.resumed_rng: Tensor | None = None
        """Set anew for each iterator until training begins, because Lightning makes one that it doesn't use."""

    def __len__(self) -> int:
        return math.ceil(len(self.sizes) / _BATCHES_IN_A_STEP)

    def __iter__(self) -> Iterator[tuple[Tensor, ...]]:
        if self.resumed_rng is not None:
            torch.set_rng_state(self.resumed_rng)
        batches = torch.randperm(sum(self.sizes)).split(self.sizes)
        return (batches[block] for block in block_slices(len(batches), _BATCHES_IN_A_STEP))


class Learner(pl.LightningModule):
    labels: Tensor
    class_weights: Tensor

    def __init__(self, model: Network, stage: Stage, data: TrainingData, context: FitContext, batches: Batches) -> None:
        super().__init__()
        self.model, self.stage, self.data, self.context, self.batches = model, stage, data, context, batches
        self.network = stage.network.train().to(context.device)
        self.automatic_optimization = False
        self.register_buffer("labels", self._labels(data.train))
        self.is_regression = data.train.values is not None
        self.register_buffer("class_weights", torch.tensor(data.class_weights, dtype=torch.float32))
        groups = [{"params": list(parameters), "lr": rate} for parameters, rate in stage.rates]
        self.optimizer = torch.optim.AdamW(groups, weight_decay=model.weight_decay, fused=True)
        self.schedule = self._schedule(len(batches.sizes))
        hardware = context.device.partition(":")[0]
        self.scaler = torch.GradScaler(hardware, enabled=stage.mixed_precision and hardware != "cpu")  # it has bfloat16
        self.rng = np.random.default_rng(context.seed)
        self.answers: list[tuple[Tensor, Tensor, Tensor]] = []
        """The loss, labels and predictions of this epoch's batches."""
        self.history: list[dict[str, float]] = []
        self.best_state: dict[str, Tensor] = {}
        self.checkpoint = context.checkpoints / f"from-epoch-{stage.epochs[0]}.pt" if context.checkpoints else None
        self.last_saved = time.monotonic()

    def _labels(self, rows: Rows) -> Tensor:
        """Gives the classes' positions, or a numeric target in the training rows' standard deviations."""
        if rows.values is None or (known := self.data.train.values) is None:
            return torch.from_numpy(rows.labels)
        return torch.tensor((rows.values - known.mean()) / (known.std() or 1), dtype=torch.float32)

    def _schedule(self, batches: int) -> lr_scheduler.LRScheduler:
        model, peaks = self.model, [rate for _, rate in self.stage.rates]
        if model.schedule == "one_cycle":
            return lr_scheduler.OneCycleLR(self.optimizer, peaks, total_steps=len(self.stage.epochs) * batches)
        decay = model.decay if model.schedule == "step" else 1
        return lr_scheduler.StepLR(self.optimizer, model.decay_epochs * batches, decay)

    def configure_optimizers(self) -> Any:
        return self.optimizer

    def training_step(self, batches: tuple[Tensor, ...], step: int) -> None:
        self.batches.resumed_rng = None
        for rows in batches:
            self.optimizer.zero_grad()
            self.scaler.scale(self._loss(self.stage.train(rows), self.labels[rows])).backward()
            if self.model.gradient_clip:
                self.scaler.unscale_(self.optimizer)
                nn.utils.clip_grad_norm_(self.parameters(), self.model.gradient_clip)
            self.scaler.step(self.optimizer)
            self.scaler.update()
            last_group = self.optimizer.param_groups[-1]
            self.pace = {"learning_rate": last_group["lr"], "momentum": last_group["betas"][0]}
            self.schedule.step()

    def _loss(self, inputs: Tensor, labels: Tensor) -> Tensor:
        targets = labels[:, None] if self.is_regression else self.class_weights.diag()[labels]
        if self.model.mixup:
            shares = self.rng.beta(self.model.mixup, self.model.mixup, len(labels))
            share = torch.from_numpy(np.maximum(shares, 1 - shares).astype(np.float32)).to(self.device)
            inputs, targets = (
                values.roll(1, 0).lerp(values, share.view(-1, *[1] * (values.ndim - 1))) for values in (inputs, targets)
            )
        if self.model.input_noise:
            inputs = inputs.add(torch.randn_like(inputs), alpha=self.model.input_noise)
        logits, penalty = self._forward(inputs)
        loss = (nn.functional.mse_loss if self.is_regression else nn.functional.cross_entropy)(
            logits, targets
        ) + penalty
        self.answers.append((loss.detach()[None], labels, logits.argmax(dim=1)))
        return loss

    def _forward(self, inputs: Tensor) -> tuple[Tensor, Tensor | float]:
        # Lightning's own would span a whole step, and keep stale copies of the weights from one batch to the next.
        with torch.autocast(self.device.type, enabled=self.stage.mixed_precision):
            logits, penalty = self.model.forward(self.network, inputs)
        return logits.float(), penalty

    def on_train_epoch_end(self) -> None:
        epoch = self.stage.epochs[len(self.history)]
        losses, labels, predicted = (torch.cat(column).cpu().numpy() for column in zip(*self.answers, strict=True))
        self.answers.clear()
        if not math.isfinite(loss := float(losses.mean())):
            raise InputError(f"Training diverged in epoch {epoch}: the loss is {loss}. Lower the learning rate.")
        metrics = {
            "train_loss": loss,
            **({} if self.is_regression else epoch_scores("batch", labels, predicted)),
            **self.pace,
        }
        self.history.append(metrics)
        if self.data.validation:
            metrics |= self._validate(self.data.validation)
        if self.model.patience and self.data.validation:
            monitor = "val_loss" if self.is_regression else self.model.monitor
            watched = np.array([past[monitor] for past in self.history])
            metrics["best_epoch"] = self.stage.epochs[np.argmax(-watched if "loss" in monitor else watched)]
            if metrics["best_epoch"] == epoch:
                self.best_state = deepcopy(self.network.state_dict())
            self.trainer.should_stop = self.out_of_patience
        self._save()
        self._report(len(self.history))

    @property
    def out_of_patience(self) -> bool:
        best = self.history[-1].get("best_epoch") if self.history else None
        return best is not None and self.stage.epochs[len(self.history) - 1] - best >= self.model.patience

    @torch.no_grad()
    def _validate(self, rows: Rows) -> dict[str, float]:
        self.network.eval()
        pieces = torch.arange(len(rows), device=self.device).split(self.model.batch_size)
        logits = torch.cat([self._forward(self.stage.validation(piece))[0] for piece in pieces])
        self.network.train()
        if self.is_regression:
            return {"val_loss": nn.functional.mse_loss(logits[:, 0].cpu(), self._labels(rows)).item()}
        loss = nn.functional.cross_entropy(logits, torch.from_numpy(rows.labels).to(self.device), self.class_weights)
        scores = epoch_scores("val", rows.labels, logits.argmax(dim=1).cpu().numpy())
        return {"val_loss": loss.item(), "val_uar": scores["val_recall"], **scores}

    def _report(self, epochs: int) -> None:
        done = float(np.interp(epochs, [0, len(self.stage.epochs)], self.stage.shares))
        _, of = self.model.expected_iterations(len(self.data.train))
        self.context.observer(ProgressEvent(self.stage.epochs[epochs - 1], of, self.history[epochs - 1], done=done))

    @property
    def _stateful(self) -> dict[str, Any]:
        return {"network": self.network, "optimizer": self.optimizer, "schedule": self.schedule, "scaler": self.scaler}

    def _save(self) -> None:
        if self.checkpoint is None or time.monotonic() - self.last_saved < _SECONDS_BETWEEN_CHECKPOINTS:
            return
        state = {name: part.state_dict() for name, part in self._stateful.items()}
        state |= {"history": self.history, "best": self.best_state}
        state |= {"torch_rng": rng_states(self.context.device), "numpy_rng": self.rng.bit_generator.state}
        with atomic_write(self.checkpoint) as temporary, temporary.open("wb") as file:
            torch.save(state, file)
        self.last_saved = time.monotonic()

    def resume(self) -> None:
        if self.checkpoint is None or not self.checkpoint.exists():
            return
        state = torch.load(self.checkpoint, "cpu", weights_only=True)
        for name, part in self._stateful.items():
            part.load_state_dict(state[name])
        self.history, self.best_state = state["history"], state["best"]
        self.batches.resumed_rng = state["torch_rng"]["cpu"]
        set_rng_states(state["torch_rng"], self.context.device)  # for a later stage, if this one is finished
        self.rng.bit_generator.state = state["numpy_rng"]
        for epochs in range(1, len(self.history) + 1):
            self._report(epochs)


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
