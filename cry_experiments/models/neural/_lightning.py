"""The training loop of every torch network, on PyTorch Lightning, with early stopping and checkpoints."""

import logging
import math
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins.environments import LightningEnvironment  # type: ignore[attr-defined]
from torch import Tensor, nn
from torch.optim import lr_scheduler

from cry_experiments.common.progress import FitContext, ProgressEvent
from cry_experiments.data.rows import Rows, block_slices
from cry_experiments.models.base import TrainingData
from cry_experiments.models.neural._devices import rng_states, set_rng_states
from cry_experiments.models.neural._training import Stage, TrainingSettings, epoch_scores, validation_metrics
from feature_store.errors import InputError
from feature_store.runtime.files import atomic_write

_BATCHES_PER_STEP = 32
_SECONDS_BETWEEN_CHECKPOINTS = 5

Forward = Callable[[nn.Module, Tensor], tuple[Tensor, Tensor | float]]
"""Given a network and its input, returns the logits and any penalty to add to the loss."""


def train_stage(
    stage: Stage, settings: TrainingSettings, forward: Forward, data: TrainingData, context: FitContext
) -> None:
    """Train the stage's network in place. With patience, it ends with the weights of its best epoch."""
    learner = _Learner(stage, settings, forward, data, context)
    learner.resume()
    epochs_left = 0 if learner.out_of_patience else len(stage.epochs) - len(learner.history)
    accelerator, _, device_number = context.device.partition(":")

    with _quiet_and_interruptible(), without_denormals():
        trainer = pl.Trainer(
            max_epochs=epochs_left,
            accelerator=accelerator,
            devices=[int(device_number)] if device_number else 1,
            barebones=True,
            plugins=[LightningEnvironment()],  # inside a SLURM job, Lightning would take over its signals and tasks
        )
        try:
            trainer.fit(learner, learner.batches)
            if learner.best_state:
                stage.network.load_state_dict(learner.best_state)
        finally:
            # The two refer to each other, and would keep the rows in memory through later fits.
            vars(trainer).clear()
            vars(learner).clear()


class _Batches:
    """Shuffled batches of row numbers, several to a step, because Lightning's cost for a step rivals a batch's.

    Rows with `weights` are drawn by them. Weighting the loss would leave batch norm to the subjects with most rows.
    """

    def __init__(self, sizes: list[int], weights: np.ndarray | None) -> None:
        self.sizes = sizes
        self.weights = weights
        self.resumed_rng: Tensor | None = None
        """Restored for each iterator until training begins, because Lightning makes one that it doesn't use."""

    def __len__(self) -> int:
        return math.ceil(len(self.sizes) / _BATCHES_PER_STEP)

    def __iter__(self) -> Iterator[tuple[Tensor, ...]]:
        if self.resumed_rng is not None:
            torch.set_rng_state(self.resumed_rng)
        if self.weights is None:
            rows = torch.randperm(sum(self.sizes))
        else:
            rows = torch.multinomial(torch.from_numpy(self.weights), sum(self.sizes), replacement=True)
        batches = rows.split(self.sizes)
        return (batches[block] for block in block_slices(len(batches), _BATCHES_PER_STEP))


class _BatchResult(NamedTuple):
    loss: Tensor
    labels: Tensor
    predicted: Tensor


class _Learner(pl.LightningModule):
    """Trains one stage, and steps the optimiser itself.

    `history` holds the metrics of each finished epoch. With patience, `best_state` holds the best epoch's weights.
    """

    labels: Tensor
    class_weights: Tensor

    def __init__(
        self, stage: Stage, settings: TrainingSettings, forward: Forward, data: TrainingData, context: FitContext
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.stage = stage
        self.settings = settings
        self.forward_pass = forward
        self.data = data
        self.context = context

        self.network = stage.network.train().to(context.device)
        self.is_regression = data.train.values is not None
        self.register_buffer("labels", self._encode_labels(data.train))
        self.register_buffer("class_weights", torch.tensor(data.class_weights, dtype=torch.float32))
        self.batches = _Batches(settings.batch_sizes(len(data.train)), data.train.weights)
        self.mixup_rng = np.random.default_rng(context.seed)

        groups = [{"params": list(group.parameters), "lr": group.learning_rate} for group in stage.parameter_groups]
        self.optimizer = torch.optim.AdamW(groups, weight_decay=settings.weight_decay, fused=True)
        self.schedule = self._make_schedule()
        device_type = torch.device(context.device).type
        # A CPU computes in bfloat16, whose range needs no scaling.
        self.scaler = torch.GradScaler(device_type, enabled=stage.mixed_precision and device_type != "cpu")

        self.batch_results: list[_BatchResult] = []
        self.optimizer_metrics: dict[str, float] = {}
        self.history: list[dict[str, float]] = []
        self.best_state: dict[str, Tensor] = {}
        self.checkpoint = context.checkpoints / f"from-epoch-{stage.epochs[0]}.pt" if context.checkpoints else None
        self.last_saved = time.monotonic()

    def _encode_labels(self, rows: Rows) -> Tensor:
        """Return the classes' positions, or a numeric target in the training rows' standard deviations."""
        training_values = self.data.train.values
        if rows.values is None or training_values is None:
            return torch.from_numpy(rows.labels)
        standardised = (rows.values - training_values.mean()) / (training_values.std() or 1)
        return torch.tensor(standardised, dtype=torch.float32)

    def _make_schedule(self) -> lr_scheduler.LRScheduler:
        batches_per_epoch = len(self.batches.sizes)
        if self.settings.schedule == "one_cycle":
            peaks = [group.learning_rate for group in self.stage.parameter_groups]
            return lr_scheduler.OneCycleLR(
                self.optimizer, peaks, total_steps=len(self.stage.epochs) * batches_per_epoch
            )
        decay = self.settings.decay if self.settings.schedule == "step" else 1
        return lr_scheduler.StepLR(self.optimizer, self.settings.decay_epochs * batches_per_epoch, decay)

    def configure_optimizers(self) -> Any:
        return self.optimizer

    # A step

    def training_step(self, batches: tuple[Tensor, ...], step: int) -> None:
        self.batches.resumed_rng = None
        for rows in batches:
            self.optimizer.zero_grad()
            loss = self._compute_loss(self.stage.train_inputs(rows), self.labels[rows])
            self.scaler.scale(loss).backward()
            if self.settings.gradient_clip:
                self.scaler.unscale_(self.optimizer)
                nn.utils.clip_grad_norm_(self.parameters(), self.settings.gradient_clip)
            self.scaler.step(self.optimizer)
            self.scaler.update()

            last_group = self.optimizer.param_groups[-1]
            self.optimizer_metrics = {"learning_rate": last_group["lr"], "momentum": last_group["betas"][0]}
            self.schedule.step()

    def _compute_loss(self, inputs: Tensor, labels: Tensor) -> Tensor:
        # A class's target is one-hot, times the class's weight.
        targets = labels[:, None] if self.is_regression else self.class_weights.diag()[labels]
        if self.settings.mixup:
            drawn = self.mixup_rng.beta(self.settings.mixup, self.settings.mixup, len(labels))
            shares = torch.from_numpy(np.maximum(drawn, 1 - drawn).astype(np.float32)).to(self.device)
            inputs = _mix_with_neighbours(inputs, shares)
            targets = _mix_with_neighbours(targets, shares)
        if self.settings.input_noise:
            inputs = inputs.add(torch.randn_like(inputs), alpha=self.settings.input_noise)

        logits, penalty = self._run_network(inputs)
        if self.is_regression:
            loss = nn.functional.mse_loss(logits, targets) + penalty
        else:
            loss = nn.functional.cross_entropy(logits, targets) + penalty
        self.batch_results.append(_BatchResult(loss.detach(), labels, logits.argmax(dim=1)))
        return loss

    def _run_network(self, inputs: Tensor) -> tuple[Tensor, Tensor | float]:
        # Lightning's autocast would span a whole step, and keep stale copies of the weights from batch to batch.
        with torch.autocast(self.device.type, enabled=self.stage.mixed_precision):
            logits, penalty = self.forward_pass(self.network, inputs)
        return logits.float(), penalty

    # The end of an epoch

    def on_train_epoch_end(self) -> None:
        epoch = self.stage.epochs[len(self.history)]
        metrics = self._training_metrics(epoch)
        self.batch_results.clear()
        if self.data.validation:
            metrics |= self._validate(self.data.validation)
        self.history.append(metrics)

        if self.settings.patience and self.data.validation:
            metrics["best_epoch"] = self._find_best_epoch()
            if metrics["best_epoch"] == epoch:
                self.best_state = deepcopy(self.network.state_dict())
            self.trainer.should_stop = self.out_of_patience
        self._save_checkpoint()
        self._report(len(self.history))

    @property
    def out_of_patience(self) -> bool:
        if not self.history or "best_epoch" not in self.history[-1]:
            return False
        last_epoch = self.stage.epochs[len(self.history) - 1]
        return last_epoch - self.history[-1]["best_epoch"] >= self.settings.patience

    def _training_metrics(self, epoch: int) -> dict[str, float]:
        loss = float(torch.stack([batch.loss for batch in self.batch_results]).cpu().numpy().mean())
        if not math.isfinite(loss):
            raise InputError(f"Training diverged in epoch {epoch}: the loss is {loss}. Lower the learning rate.")
        metrics = {"train_loss": loss}
        if not self.is_regression:
            labels = torch.cat([batch.labels for batch in self.batch_results]).cpu().numpy()
            predicted = torch.cat([batch.predicted for batch in self.batch_results]).cpu().numpy()
            metrics |= epoch_scores("batch", labels, predicted)
        return metrics | self.optimizer_metrics

    @torch.no_grad()
    def _validate(self, rows: Rows) -> dict[str, float]:
        self.network.eval()
        batches = torch.arange(len(rows), device=self.device).split(self.settings.batch_size)
        logits = torch.cat([self._run_network(self.stage.validation_inputs(batch))[0] for batch in batches])
        self.network.train()

        labels = self._encode_labels(rows)
        if self.is_regression:
            return {"val_loss": nn.functional.mse_loss(logits[:, 0].cpu(), labels).item()}
        loss = nn.functional.cross_entropy(logits, labels.to(self.device), self.class_weights)
        return validation_metrics(loss.item(), rows.labels, logits.argmax(dim=1).cpu().numpy())

    def _find_best_epoch(self) -> int:
        monitor = "val_loss" if self.is_regression else self.settings.monitor
        values = np.array([metrics[monitor] for metrics in self.history])
        best = values.argmin() if monitor == "val_loss" else values.argmax()
        return self.stage.epochs[best]

    def _report(self, finished: int) -> None:
        """Tell the observer of one epoch, given by its count within this stage."""
        done = float(np.interp(finished, [0, len(self.stage.epochs)], self.stage.progress))
        total = self.settings.max_epochs(len(self.data.train))
        self.context.observer(
            ProgressEvent(self.stage.epochs[finished - 1], total, self.history[finished - 1], done=done)
        )

    # Checkpoints

    @property
    def _stateful_parts(self) -> dict[str, Any]:
        return {"network": self.network, "optimizer": self.optimizer, "schedule": self.schedule, "scaler": self.scaler}

    def _save_checkpoint(self) -> None:
        if self.checkpoint is None or time.monotonic() - self.last_saved < _SECONDS_BETWEEN_CHECKPOINTS:
            return
        state = {name: part.state_dict() for name, part in self._stateful_parts.items()}
        state["history"] = self.history
        state["best"] = self.best_state
        state["torch_rng"] = rng_states(self.context.device)
        state["numpy_rng"] = self.mixup_rng.bit_generator.state
        with atomic_write(self.checkpoint) as temporary, temporary.open("wb") as file:
            torch.save(state, file)
        self.last_saved = time.monotonic()

    def resume(self) -> None:
        """Go on from this stage's checkpoint, if there is one, and report its epochs again."""
        if self.checkpoint is None or not self.checkpoint.exists():
            return
        state = torch.load(self.checkpoint, "cpu", weights_only=True)
        for name, part in self._stateful_parts.items():
            part.load_state_dict(state[name])
        self.history = state["history"]
        self.best_state = state["best"]
        self.batches.resumed_rng = state["torch_rng"]["cpu"]
        set_rng_states(state["torch_rng"], self.context.device)  # for a later stage, if this one is finished
        self.mixup_rng.bit_generator.state = state["numpy_rng"]

        for finished in range(1, len(self.history) + 1):
            self._report(finished)


def _mix_with_neighbours(values: Tensor, shares: Tensor) -> Tensor:
    """Keep a share of each row, and take the rest from the row before it in the batch."""
    broadcast_shape = [-1] + [1] * (values.ndim - 1)
    return values.roll(1, 0).lerp(values, shares.view(broadcast_shape))


@contextmanager
def _quiet_and_interruptible() -> Iterator[None]:
    """Silence Lightning, and make an interruption a KeyboardInterrupt.

    Lightning answers Ctrl-C by ignoring further ones and exiting, and SIGTERM by exiting with status 0.
    """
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
    """Round denormal numbers to zero. Adam's averages for dead units decay into them, and a CPU is slow on them."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
