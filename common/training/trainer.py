"""A whole training run: from cases to `models/model.pt`, one stage after another."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from filelock import FileLock, Timeout
from monai.inferers import Inferer

from .. import __version__
from ..core.devices import pick_device
from ..core.errors import InputError, log
from ..core.files import hash_values, write_json
from ..core.hardware import announce, describe_device, keep_freed_memory, peak_memory_mb, pick_dtype
from ..data.splits import Dealt
from ..geometry.views import SLICE_AXIS
from ..inference.streaming import Streamer
from ..model.identity import identity
from ..model.patients import TrainingPatients
from ..model.spec import ModelSpec
from ..model.training_scans import TrainingScans
from ..model.weights import Trained, package, publish, read_trained
from ..networks.contract import AnyNetwork, Composite, Network
from ..networks.folding import for_inference, to_channels_last
from ..networks.methods.multiview import VolumetricFusion
from .cache import CachedCases, Entry, store
from .cases import Prepared, TrainingCases, one_sided
from .checkpoints import Checkpoints
from .loop import Cost, StageLoop
from .memory import GpuMemory, check_memory
from .optimizers import SharedOptimizer
from .progress import Progress
from .recipe import Recipe, Run
from .sampler import Sampler
from .stage import Stage, Tools
from .starting_point import load_for_fine_tuning, load_views
from .strays import labels_with_strays, labels_without_specks
from .swaps import Schedulers, Swaps, check_loss
from .team import Team

FUSION_STAGE = "fusion"


def stages_of(network: AnyNetwork) -> dict[str, Network]:
    if not isinstance(network, Composite):
        return {"network": network}
    stages: dict[str, Any] = dict(zip(SLICE_AXIS, network.members, strict=True))
    return stages | ({FUSION_STAGE: network.fusion} if isinstance(network, VolumetricFusion) else {})


class Trainer(StageLoop):
    """Trains any method, and resumes by itself.

    A run is named by all that decides its result: data, settings, budget and starting weights. The same command finds
    its checkpoints under that name, and any other command starts afresh beside them.

    Args:
        max_epochs: for each stage. With neither this nor `run.max_minutes`, the recipe's number counts.
    """

    def __init__(
        self,
        *,
        device: str | torch.device | None,
        max_epochs: int | None,
        network: AnyNetwork,
        model: ModelSpec,
        recipe: Recipe,
        run: Run,
        cases: TrainingCases,
        inferer: Inferer,
        optimizer: torch.optim.Optimizer,
        swaps: Swaps,
        train_handlers: Sequence = (),
    ) -> None:
        if max_epochs is not None and (type(max_epochs) is not int or max_epochs < 1):
            raise InputError(f"epochs: {max_epochs!r} is not a positive whole number")
        if recipe.sampling == "dense_sparse" and model.method != "multislice":
            raise InputError(f"sampling: dense_sparse does not apply to the method {model.method}")
        check_loss(swaps.loss)
        super().__init__(pick_device(device), network, inferer, train_handlers)
        self.model, self.recipe, self.settings, self.cases = model, recipe, run, cases
        ends_by_the_clock = bool(run.max_minutes) and recipe.schedule == "linear"
        self.epochs = max_epochs or (None if ends_by_the_clock else recipe.epochs)
        dtype = pick_dtype(run.precision, self.state.device)
        self.streamer = Streamer(self.state.device, dtype, model.preprocessing.padding)
        self.optimizer, self.gpu_memory = optimizer, GpuMemory(self.state.device)
        shared = SharedOptimizer(optimizer, network)
        self.tools = Tools(inferer, dtype, shared, Schedulers(train_handlers, optimizer), swaps)

    def run(self) -> None:  # type: ignore[override]
        keep_freed_memory()
        with ExitStack() as cleanup:
            self.team = Team(self.state.device)
            cleanup.callback(self.team.close)
            start, views = self._load_start(), load_views(self.network, self.model, self.settings.views_from)
            prepared = self.cases.prepare(self.model, self.recipe, self.settings, self.team)
            train, validation = prepared.train, prepared.validation
            self._fit_to_data(train)
            self.run_name = hash_values(
                [[entry.key for entry in part] for part in (train, validation)],
                [identity(self.model), identity(self.recipe)],
                [self.epochs, self.settings.max_minutes, self.settings.seed, self.settings.precision],
                [trained.record.weights_sha256 for trained in (*start, *views.values())],
                *filter(None, [self.tools.swaps.description]),
            )
            self.checkpoints = Checkpoints(self.settings.output_dir / "checkpoints" / self.run_name)
            if self.team.is_main_process:
                cleanup.enter_context(self._lock())
                announce("Training", self.state.device, self.streamer.dtype)
            # Every batch has one shape, so it pays to let cuDNN try its algorithms.
            cleanup.callback(setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)
            torch.backends.cudnn.benchmark = True
            to_channels_last(self.network.to(self.state.device))
            self._train_stages(
                {n: net for n, net in stages_of(self.network).items() if n not in views}, train, validation
            )
            if self.team.is_main_process:
                self._publish(prepared, start, views)

    def _lock(self) -> Any:
        self.checkpoints.folder.mkdir(parents=True, exist_ok=True)
        try:
            return FileLock(self.checkpoints.folder / ".lock").acquire(timeout=0)
        except Timeout:
            raise InputError(f"the same training is already running in {self.settings.output_dir}") from None

    def _load_start(self) -> list[Trained]:
        """Load the weights to fine-tune, if any."""
        start = [read_trained(self.settings.init_from)] if self.settings.init_from else []
        for trained in start:
            load_for_fine_tuning(self.network, self.model, trained)
        return start

    def _fit_to_data(self, train: list[Entry]) -> None:
        """Settle the patch and the flips, which inference needs to know too."""
        sided = one_sided(train, self.model.classes) if self.recipe.augmentation.flip else []
        if sided and self.team.is_main_process:
            log.info("No left-right flips, because these lie on one side and have no partner: %s", ", ".join(sided))
        mirror_trained, patch = self.recipe.augmentation.flip and not sided, None
        if self.settings.keeps_settings:
            self.model = self.model.replace(mirror_trained=mirror_trained)
            return
        for name, network in stages_of(self.network).items():
            if network.volumetric:
                wanted = (self.recipe.fusion_net_patch if name == FUSION_STAGE else None) or self.recipe.patch
                network.patch = patch = np.minimum(wanted, np.max([entry.shape for entry in train], axis=0)).tolist()
                if patch != list(wanted) and self.team.is_main_process:
                    log.info("The patch is %s, because no training case is as large as %s", patch, list(wanted))
        self.model = self.model.replace(patch=patch, mirror_trained=mirror_trained, keep_largest=(), drop_specks=())

    def _train_stages(self, stages: dict[str, Network], train: list[Entry], validation: list[Entry]) -> None:
        interrupted, device = self.restore(), self.state.device
        if stages and self.done.keys() >= stages.keys() and self.team.is_main_process:
            log.info("This run has already finished")
        for name, network in stages.items():
            if name in self.done:
                continue
            entries, seconds_to_prepare = [train, validation], 0.0
            if name == FUSION_STAGE:  # The views' pass over the cases is a part of this method's cost.
                began = time.monotonic()
                entries = [self._with_views(part) for part in entries]
                seconds_to_prepare = time.monotonic() - began
            parts = [CachedCases(part, device) for part in entries]
            stage = self._stage(name, network, parts, stages_left=len(stages) - len(self.done))
            if interrupted:
                stage.load(interrupted)
                interrupted = None
                if self.team.is_main_process:
                    log.info("Resuming %s at step %d", name, stage.progress.step)
            with self.gpu_memory.watching(sum(part.bytes_on_device for part in parts)):
                self.run_stage(stage, seconds_to_prepare)
            for part in parts:
                part.release()
        self.team.wait()
        if self.team.is_main_process:
            for path in self.checkpoints.folder.glob("views_*"):
                path.unlink()

    def _stage(self, name: str, network: Network, parts: list[CachedCases], stages_left: int) -> Stage:
        (train, validation), seconds = parts, None
        seed = [self.settings.seed, network.slice_axis, int(network.volumetric)]
        sampler = Sampler(train, network, self.model, self.recipe, seed=seed, team=self.team)
        check_memory(sampler, self.tools.dtype)
        if self.settings.max_minutes:
            left = 60 * self.settings.max_minutes - sum(cost.seconds for cost in self.done.values())
            seconds = max(left, 1e-3) / stages_left
        progress = Progress(self.epochs and self.epochs * sampler.epoch_steps, seconds)
        return Stage(name, sampler, validation, progress, self.tools)

    @torch.no_grad()
    def _with_views(self, entries: list[Entry]) -> list[Entry]:
        """The fusion net's cases: each image with the frozen views' predictions of it as further channels."""
        assert isinstance(self.network, VolumetricFusion)
        fast = for_inference(self.network, self.streamer.device, self.streamer.dtype)
        extended = []
        for entry in entries:
            image, label, _ = entry.map()
            path = self.checkpoints.folder / f"views_{self.team.rank}_{entry.path.name}"
            stacked = self.streamer.fusion_input(fast, image).cpu()
            extended.append(store(path, stacked, label.numpy(), entry.missing, [], []))
        return extended

    def _publish(self, prepared: Prepared, start: list[Trained], views: dict[str, Trained]) -> None:
        model, device, (train, validation, cases) = self.model, self.state.device, prepared
        division, sources = self.cases.division, [*start, *views.values()]
        looks = [TrainingScans.model_validate(entry.scan) for entry in train]
        looks += [one.record.model.scans for one in start if one.record.model.scans]
        model = model.replace(scans=TrainingScans.of(looks))
        if self.recipe.remove_strays and not self.settings.keeps_settings:
            model = model.replace(
                keep_largest=labels_with_strays(self.network, train, validation, self.streamer, model.classes),
                drop_specks=labels_without_specks([*train, *validation], model.classes),
            )
        costs = [*self.done.values()]
        costs += [Cost(view.record.training["steps"], view.record.training["seconds"]) for view in views.values()]
        seen = {digest for entry in (*train, *validation) for digest in entry.hashes}
        training = {
            "run": self.run_name,
            "version": __version__,
            "recipe": self.recipe.plain(),
            "split": division.split.plain(),
            "seed": self.settings.seed,
            "epochs": self.epochs,
            "max_minutes": self.settings.max_minutes,
            "cases": len(train),
            "steps": sum(cost.steps for cost in costs),
            "seconds": sum(cost.seconds for cost in costs),
            "peak_memory_mb": self.gpu_memory.peak_mb if device.type == "cuda" else peak_memory_mb(),
            "hardware": describe_device(device, self.streamer.dtype),
            "fine_tuned_from": start[0].record.weights_sha256 if start else None,
            "data_terms": sorted(
                {self.cases.manifest.terms, *(t for s in start for t in s.record.training.get("data_terms", ()))} - {""}
            ),
        }
        seen.update(*(trained.record.trained_on for trained in sources))
        patients = TrainingPatients.joined(
            [TrainingPatients.of(cases, division.split), *(one.patients for one in sources)]
        )
        dealt = division.dealt() if division.fold_of else next((one.record.dealt for one in start), Dealt())
        write_json(self.settings.output_dir / "history.json", self.history)
        publish(
            self.settings.bundle_root,
            package(
                self.network.state_dict(),
                patients,
                model=model,
                training=training,
                trained_on=sorted(seen),
                dealt=dealt,
            ),
        )
        log.info("Wrote %s", self.settings.bundle_root / "models" / "model.pt")
