"""The `evaluator` of `inference.json` and of `evaluate.json`: our batches, as engines that take MONAI's handlers."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from monai.data import Dataset
from monai.engines import Evaluator

from ..core.devices import pick_device
from ..core.errors import InputError, log, refuse_all, validated
from ..core.files import write_json
from ..data.case import Case
from ..data.manifest import Manifest
from ..inference.batch import Batch
from ..inference.outputs import Outputs
from ..inference.pipeline import Pipeline
from ..inference.predictor import Prediction, Predictor
from ..inference.scorer import Scorer
from ..metrics.tables import Scores
from ..model.weights import SCORES, read_trained
from ..networks.contract import AnyNetwork
from ..structures.names import read_aliases
from .config_pipeline import ConfigPipeline
from .edits import NETWORK_ADVICE, Edits, steps_key
from .host import running_config
from .loading import load_pipeline
from .text import as_path, unescaped


def refuse_unknown(component: str, unknown: dict[str, Any]) -> None:
    refuse_all(f"{component}#{name}: our {component.rpartition('#')[2]} has no such argument" for name in unknown)


def check_own_network(network: Any) -> None:
    if not isinstance(network, AnyNetwork):
        raise InputError(f"network_def: {type(network).__name__} cannot be put here. {NETWORK_ADVICE}")


class _CaseEngine(Evaluator):
    """One iteration is one case. Its output has the mask as `pred`, unless the case failed."""

    def __init__(
        self,
        *,
        device: str | torch.device | None,
        bundle_root: Any,
        output_dir: Any,
        dataset: Dataset,
        network: AnyNetwork,
        inferer: Any,
        postprocessing: Any,
        val_handlers: Sequence | None = None,
        mirror: bool | None = None,
        precision: str | None = None,
        **unknown: Any,
    ) -> None:
        refuse_unknown("evaluator", unknown)
        check_own_network(network)
        super().__init__(pick_device(device), [], epoch_length=1, val_handlers=val_handlers, decollate=False)
        self.bundle_root, self.output_dir = Path(as_path(bundle_root) or "."), Path(as_path(output_dir) or ".")
        self.dataset, self.network, self.inferer, self.postprocessing = dataset, network, inferer, postprocessing
        self.given = {"device": str(self.state.device), "mirror": mirror, "precision": precision}
        self.edits = Edits.of(config) if (config := running_config()) else None

    def make_pipeline(self) -> Pipeline:
        trained = read_trained(self.bundle_root)
        trained.load_into(self.network)
        self.network.to(self.state.device).eval()
        return ConfigPipeline(
            trained, self.network, self.dataset.transform, self.inferer, self.postprocessing, self.edits
        )

    def make_batch(self, pipeline: Pipeline) -> Batch:
        raise NotImplementedError

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        batch = self.make_batch(self.make_pipeline())
        if not (cases := [Case.of(item) for item in self.dataset.data]):
            raise InputError("no cases: give --dataset_dir")
        if not (chosen := batch.select(cases)):
            return batch.report()
        self.data_loader, self.state.epoch_length = [{"case": case} for case in chosen], len(chosen)
        self._batch, self._steps = batch, batch.steps(chosen)
        self.logger.setLevel("CRITICAL")  # Ignite would log an error twice before raising it.
        return super().run(global_epoch)

    def _iteration(self, engine: Any, batchdata: dict[str, Any]) -> dict[str, Any]:
        result = next(self._steps)
        if self.state.iteration == self.state.epoch_length:  # So that the handlers of the run's end see it all.
            list(self._steps)
            self._batch.report()
            self.state.metrics |= self.metrics()
        return {"pred": torch.from_numpy(result.frames[0])[None]} if result else {}

    def metrics(self) -> dict[str, Any]:
        return {}


class PredictionEngine(_CaseEngine):
    """Segments a data set's cases into a folder, as `predict` does.

    Args:
        formats: as for `predict`, like `probabilities`, `overlay` and `volumes`.
        engine: the config's `device`, `bundle_root`, `output_dir`, `dataset`, `network`, `inferer`, `postprocessing`
            and `val_handlers`.

    Example:
        >>> workflow = monai.bundle.create_workflow(
        ...     config_file="model/configs/inference.json", workflow_type="infer", dataset_dir="data"
        ... )  # doctest: +ELLIPSIS
        ...
        >>> workflow.evaluator.run()
        >>> len(workflow.evaluator.predictions)
        10
    """

    def __init__(
        self,
        *,
        formats: Any = ("nifti",),
        probabilities: bool = False,
        overlay: bool = False,
        volumes: bool = False,
        **engine: Any,
    ) -> None:
        super().__init__(**engine)
        wanted = {"formats": formats, "probabilities": probabilities, "overlay": overlay, "volumes": volumes}
        self.outputs = validated(Outputs, wanted)
        self.predictions: list[Prediction] = []

    def make_batch(self, pipeline: Pipeline) -> Batch:
        predictor = Predictor(pipeline, self.output_dir, self.outputs)
        self.predictions = predictor.predictions
        return predictor


class EvaluationEngine(_CaseEngine):
    """Scores a bundle on the cases that it has not seen. It segments as `inference.json` does, unless its own config
    has been edited too.

    Args:
        manifest: the data set's.
        split: settings that replace those of training.
        tolerance_mm: as for `evaluate`, like `aliases` and `match_names`.
        engine: as for `PredictionEngine`.

    Example:
        >>> workflow = monai.bundle.create_workflow(
        ...     config_file="model/configs/evaluate.json", workflow_type="infer", dataset_dir="data"
        ... )  # doctest: +ELLIPSIS
        ...
        >>> workflow.evaluator.run()
        >>> workflow.evaluator.scores.cases
        2
    """

    def __init__(
        self,
        *,
        manifest: Manifest,
        split: dict[str, Any],
        tolerance_mm: float = 1.0,
        aliases: Any = None,
        match_names: bool | None = None,
        **engine: Any,
    ) -> None:
        super().__init__(**engine)
        self.manifest = manifest
        self.options = {"split": unescaped(split), "tolerance_mm": tolerance_mm, "match_names": match_names}
        self.aliases = read_aliases(as_path(aliases, "aliases"))

    def make_pipeline(self) -> Pipeline:
        own, of_inference = super().make_pipeline(), Edits.read(self.bundle_root)
        if (self.edits and self.edits.steps) or not (of_inference.steps or of_inference.config.get("mirror")):
            return own
        log.info("Segmenting as the edited inference.json does")
        # Whoever runs this config already runs the bundle's code.
        return load_pipeline(
            self.bundle_root, of_inference.without_handlers(), trust=True, any_scan=own.any_scan, **self.given
        )

    def make_batch(self, pipeline: Pipeline) -> Batch:
        self.scorer = Scorer(pipeline, self.manifest, self.output_dir, aliases=self.aliases, **self.options)
        return self.scorer

    @property
    def scores(self) -> Scores:
        return self.scorer.scores

    def metrics(self) -> dict[str, Any]:
        pipeline = self.scorer.pipeline
        edits = pipeline.edits if isinstance(pipeline, ConfigPipeline) else None
        card = self.scorer.card | {"steps": steps_key(edits.steps if edits else {}, pipeline.labeller.mirror)}
        if self.bundle_root.is_dir():
            with suppress(OSError):  # This copy is for the model card; a read-only bundle can do without.
                write_json(self.bundle_root / "models" / SCORES, card)
        return {"mean_dice": self.scores.dice}
