"""A study laid out on disk: its one plan for the data, and a job for each run."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from interslice.bundle.text import escaped
from interslice.core.errors import InputError, log, refuse_all, validated
from interslice.core.files import check_format, hash_values, read_json
from interslice.data.case import for_each_case
from interslice.data.manifest import Manifest
from interslice.data.reading import read_manifest
from interslice.data.splits import Dealt, Split, set_aside
from interslice.model.identity import identity
from interslice.model.spec import ModelSpec
from interslice.structures.names import read_aliases

from ..catalog import blueprint, datasets
from ..planning.budget import budget_for
from ..planning.planner import plan
from ..planning.survey import survey
from .job import STUDY_FORMAT, Job
from .spec import Spec, Trial, Usual


def _describe_data(spec: Spec, manifest: Manifest, model: ModelSpec | None) -> dict[str, Any]:
    """The plan that all runs share, and what the report says of the data. It reads every scan, so it is stored."""
    budget = budget_for(**spec.budget, **spec.hardware, precision=spec.precision)
    known, aliases = model.classes if model and not manifest.labels else None, read_aliases(spec.aliases)
    found = survey(manifest, spec.structures, aliases, known)
    refuse_all(found.problems)
    found = found.for_planning()
    about = datasets()[spec.catalog] if spec.catalog else plan(found, budget)
    if known and aliases:
        about = about | {"model": about["model"] | {"classes": found.classes.plain()}}
    by_size = sorted(found.facts.items(), key=lambda item: math.prod(item[1].shape))
    case, facts = by_size[len(by_size) // 2]
    return {
        "about": about,
        "features": found.structure_table(),
        "feature_view": found.view,
        "cost_case": case.id,
        "cost_shape": list(facts.shape),
        "voxels_mm3": sum(math.prod(facts.shape * facts.spacing) for facts in found.facts.values()),
        "spacing": found.spacing.tolist(),
        "notes": found.notes,
    }


@dataclass
class Study:
    spec: Spec
    source: Path
    folder: Path
    manifest: Manifest
    data_key: str
    data: dict[str, Any]
    scans: list[str]  # Their hashes, to tell this data set from another.
    stored: dict[str, Any]  # The `study.json` that was there before.

    @classmethod
    def open(cls, spec: Spec) -> "Study":
        """Reads only; nothing is written until the study runs."""
        assert spec.dataset and spec.output_dir
        if spec.catalog and spec.catalog not in datasets():
            raise InputError(f"catalog: {spec.catalog!r} is not one of {', '.join(datasets())}")
        if spec.catalog and spec.structures:
            raise InputError("structures: a catalog data set brings its own, so give only one of the two")
        source, folder = spec.dataset.absolute(), spec.output_dir.absolute()
        model = blueprint("", datasets()[spec.catalog], "2d").model if spec.catalog else None
        manifest = read_manifest(source, model.preprocessing.modalities if model else None)
        tested = set(set_aside(manifest)[1])
        used = [case for case in manifest.labelled if case not in tested]
        hashes, problems = for_each_case(lambda case: (case.id, case.image_hash, case.label_hash()), used)
        refuse_all(problems)
        declared = [manifest.labels, manifest.modalities, spec.structures, spec.catalog]
        key = hash_values(list(hashes.values()), *declared, *filter(None, [read_aliases(spec.aliases)]))
        scans = sorted(hash_values(case.image_hash) for case in used)
        stored = read_json(folder / "study.json") if (folder / "study.json").is_file() else {}
        if stored:
            check_format(stored["format"], STUDY_FORMAT, folder / "study.json")
            if stored["data_key"] == key:
                # Another budget repeats every run anyway. With the same one, the plan stays, on any machine.
                data = stored["data"] if stored["budget"] == spec.budget else _describe_data(spec, manifest, model)
                return cls(spec, source, folder, manifest, key, data, scans, stored)
            is_same_place = Path(stored.get("source") or stored["spec"]["dataset"]).resolve() == source.resolve()
            if not is_same_place and 2 * len(set(scans) & set(stored.get("scans", ()))) <= len(stored.get("scans", ())):
                raise InputError(
                    f"{folder} holds a study of other data ({stored['spec']['dataset']}); choose another output_dir"
                )
            log.warning("The data have changed since this study last ran, so its runs will be done again")
        return cls(spec, source, folder, manifest, key, _describe_data(spec, manifest, model), scans, stored)

    @property
    def usual(self) -> Usual:
        about = self.data["about"]
        return Usual(about["model"].get("view", "axial"), about.get("backbone", "unet"))

    def split(self, trial: Trial) -> Split:
        values = {"folds": self.spec.folds, "fold": trial.fold, "patient_pattern": self.spec.patient_pattern}
        return validated(
            Split, values | {"train_patients": trial.variant.train_patients, "subset": trial.subset}
        ).settled(self.manifest)

    @cached_property
    def dealt(self) -> Dealt:
        """The folds of every run. Patients who were in the study before stay where they were."""
        earlier = validated(Dealt, self.stored.get("dealt", {}))
        return self.split(self.trials[0]).divide(self.manifest, earlier).dealt()

    @cached_property
    def trials(self) -> list[Trial]:
        return self.spec.trials(self.usual, Split(folds=self.spec.folds).fold_numbers(self.manifest))

    @cached_property
    def patients(self) -> dict[str, int]:
        """A number for each case's patient. The patient's own id is never stored."""
        numbers: dict[str, int] = {}
        split = self.split(self.trials[0])
        return {case.id: numbers.setdefault(split.patient(case), len(numbers)) for case in self.manifest.labelled}

    @cached_property
    def jobs(self) -> dict[Trial, Job]:
        """Each view comes before the multi-view runs that are built on it."""
        jobs: dict[Trial, Job] = {}
        scored, cases_of = set(self.trials), {}
        cost_case = next(case for case in self.manifest.labelled if case.id == self.data["cost_case"])
        for trial in dict.fromkeys(one for wanted in self.trials for one in (*wanted.views, wanted)):
            variant, split = trial.variant, self.split(trial)
            if split not in cases_of:
                division = split.divide(self.manifest, self.dealt)
                cases_of[split] = [[case.id for case in part] for part in (division.train, division.test)]
            settings = identity(split) | self.spec.budget | {"seed": trial.seed, "precision": self.spec.precision}
            settings |= {"recipe": self.spec.recipe, "loss": variant.loss, "sampling": variant.sampling}
            choices = variant.model_dump(include={"slices", "backbone", "view", "fusion"})
            choices["backbone_args"] = self.spec.backbone_args.get(variant.backbone)
            bundle = blueprint("", self.data["about"], variant.method, **choices)
            bundle = replace(bundle, name=variant.name(self.usual), defaults=escaped(settings))
            key = hash_values(
                self.data_key, cases_of[split], identity(bundle.model), bundle.recipes[self.spec.recipe], settings
            )
            views = tuple(jobs[view] for view in trial.views)
            folder = self.folder / "runs" / trial.name(self.usual)
            jobs[trial] = Job(
                folder,
                key,
                bundle,
                self.source,
                self.folder / "cache",
                views,
                cost_case if trial in scored else None,
                self.dealt,
            )
        return jobs
