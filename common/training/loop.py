"""The Ignite engine that runs one stage: steps, epochs, validation, checkpoints and the clock."""

import copy
import itertools
import math
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from ignite.engine import Events
from monai.engines import SupervisedTrainer
from monai.inferers import Inferer

from ..core.errors import log
from ..inference.streaming import Streamer
from ..networks.contract import AnyNetwork
from .checkpoints import Checkpoints, deferred_signals
from .loss import segmentation_loss
from .stage import Stage
from .team import Team
from .validation import validation_loss


class Cost(NamedTuple):
    steps: int
    seconds: float


class StageLoop(SupervisedTrainer):
    """`stage` is the network in training. `history` has a row for each epoch, and `done` one for each stage."""

    stage: Stage
    team: Team
    streamer: Streamer
    checkpoints: Checkpoints
    network: AnyNetwork

    def __init__(self, device: torch.device, network: AnyNetwork, inferer: Inferer, handlers: Sequence) -> None:
        per_stage: Any = None  # Each stage brings its own optimiser and batches.
        super().__init__(device, 1, [], network, per_stage, segmentation_loss, inferer=inferer, decollate=False)
        self.logger.setLevel("CRITICAL")  # Ignite would log an error twice before raising it.
        self.history: list[dict[str, Any]] = []
        self.done: dict[str, Cost] = {}
        self._stop_signal = 0
        self.add_event_handler(Events.ITERATION_COMPLETED, self._after_step)
        for handler in handlers:
            handler.attach(self)
        # After the handlers, so that a checkpoint holds what they did.
        self.add_event_handler(Events.ITERATION_COMPLETED, self._within_epoch)
        self.add_event_handler(Events.EPOCH_COMPLETED, self._save_or_stop, epoch_ended=True)

    def run_stage(self, stage: Stage, seconds_to_prepare: float) -> None:
        self.stage, self.optimizer, progress = stage, stage.optimizer, stage.progress
        if not progress.finished:
            length = stage.sampler.epoch_steps
            self.data_loader = (stage.batch() for _ in itertools.count())
            self.state.epoch_length, self.state.iteration = length, progress.step
            self.state.epoch = progress.step // length
            self.state.max_epochs = math.ceil((progress.total_steps or 2**40) / length)
            self._began = time.monotonic() - progress.seconds
            with deferred_signals() as self._signals:
                super().run()
            if self._stop_signal:
                log.warning("Stopped at step %d. Run the same command again to resume", progress.step)
                raise SystemExit(128 + self._stop_signal)
        if stage.best_weights:
            stage.network.load_state_dict(stage.best_weights)
        else:
            stage.measure_norms()
        self.done[stage.name] = Cost(progress.step, progress.seconds + seconds_to_prepare)
        self.save(None)

    def _iteration(self, engine: Any, batchdata: dict[str, Any]) -> dict[str, Any]:
        return self.stage.step(batchdata)

    @property
    def _at_epochs_end(self) -> bool:
        return self.stage.progress.step % self.state.epoch_length == 0 or self.stage.progress.finished

    def _after_step(self) -> None:
        stage, elapsed = self.stage, time.monotonic() - self._began
        stage.progress.seconds, signal = self.team.largest(elapsed, max(self._signals, default=0))
        self._stop_signal = int(signal)
        is_cheap_to_check = self.state.device.type == "cpu" and self.team.size == 1
        if self._at_epochs_end:
            self._end_epoch()
        elif is_cheap_to_check and not stage.epoch_loss.isfinite().all():
            stage.check_finite()

    def _within_epoch(self) -> None:
        if not self._at_epochs_end:
            self._save_or_stop(epoch_ended=False)
        elif self.stage.progress.finished:
            self.terminate_epoch()  # Unlike `terminate`, this lets the handlers of the last epoch's end run.

    def _save_or_stop(self, epoch_ended: bool) -> None:
        stage = self.stage
        (due,) = self.team.largest(self.checkpoints.due(epoch_ended=epoch_ended))
        if self._stop_signal or (due and not stage.progress.finished):
            stage.check_finite()
            self.save(stage.state())
        if self._stop_signal or stage.progress.finished:
            self.terminate()

    def _end_epoch(self) -> None:
        stage, progress = self.stage, self.stage.progress
        stage.check_finite()
        self.team.share_buffers(stage.network)
        total, count = self.team.total(stage.epoch_loss).tolist()
        stage.epoch_loss.zero_()
        scores = {"loss": total / count, "learning_rate": stage.optimizer.param_groups[0]["lr"]}
        if len(stage.validation):
            weight = stage.recipe.cross_entropy
            scores |= validation_loss(stage.network, stage.validation, self.streamer, weight, self.team)
        # Vu watches the validation loss and stops early; Zhang watches the training loss.
        stops_early = stage.recipe.stop_patience is not None and "validation_loss" in scores
        if progress.observe(scores["validation_loss" if stops_early else "loss"], stage.recipe) and stops_early:
            stage.best_weights = copy.deepcopy(stage.network.state_dict())
        self.state.metrics = scores
        self.history.append({"stage": stage.name, "step": progress.step, "seconds": progress.seconds, **scores})

    def save(self, stage_state: dict[str, Any] | None) -> None:
        if self.team.is_main_process:
            done = {name: cost._asdict() for name, cost in self.done.items()}
            state = {"network": self.network.state_dict(), "history": self.history, "done": done}
            self.checkpoints.save({**state, "stage": stage_state})

    def restore(self) -> dict[str, Any] | None:
        """Load the last good checkpoint, and return the state of the stage that it interrupted, if any."""
        state = self.checkpoints.load()
        self.history, self.done = [], {}
        if state:
            self.history, self.done = state["history"], {name: Cost(**cost) for name, cost in state["done"].items()}
            self.network.load_state_dict(state["network"])
        self.team.wait()  # Nobody saves until everybody has loaded.
        return state["stage"] if state else None
