"""`interslice ensemble`: several trained bundles, of any folds or methods, as one bundle."""

from collections.abc import Sequence
from pathlib import Path

from interslice.bundle.edits import Edits
from interslice.core.errors import InputError
from interslice.model.patients import TrainingPatients
from interslice.model.training_scans import TrainingScans
from interslice.model.weights import find_bundle, package, publish, read_trained

from ..catalog import Blueprint
from ..catalog.render import write_bundle


def ensemble(bundles: Sequence[str | Path], output_dir: Path) -> None:
    if (output_dir / "configs").exists():
        raise InputError(f"{output_dir} already holds a bundle; choose another output_dir, or delete it")
    members = [read_trained(find_bundle(bundle)) for bundle in bundles]
    models = [member.record.model for member in members]
    for bundle, model in zip(bundles, models, strict=True):
        if (model.preprocessing, model.classes) != (models[0].preprocessing, models[0].classes):
            raise InputError(f"{bundle}: its preprocessing or classes differ from those of {bundles[0]}")
        if Edits.read(find_bundle(bundle)).steps:
            raise InputError(f"{bundle}: its inference.json is edited. Join unedited bundles, and edit the ensemble's")
    looks = [model.scans for model in models if model.scans]
    model = (
        models[0]
        .for_method(
            "2d",
            patch=None,
            scans=TrainingScans.of(looks) if len(looks) == len(models) else None,
            mirror_trained=all(model.mirror_trained for model in models),
            keep_largest=sorted(set.intersection(*(set(model.keep_largest) for model in models))),
            drop_specks=sorted(set.intersection(*(set(model.drop_specks) for model in models))),
        )
        .replace(method="ensemble", members=models)
    )
    state = {
        f"members.{i}.{name}": tensor for i, member in enumerate(members) for name, tensor in member.state().items()
    }
    records = [member.record for member in members]
    training = {
        "split": records[0].training.get("split", {}),
        "data_terms": sorted({terms for record in records for terms in record.training.get("data_terms", ())}),
    }
    # A case is unseen only if no member has seen it.
    seen = sorted({digest for record in records for digest in record.trained_on})
    patients = TrainingPatients.joined(member.patients for member in members)
    about = {"title": f"Ensemble for {', '.join(model.classes.labels.values())}", "recipe": "tuned"}
    write_bundle(Blueprint(output_dir.resolve().name, model, about), output_dir)
    publish(
        output_dir, package(state, patients, model=model, training=training, trained_on=seen, dealt=records[0].dealt)
    )
