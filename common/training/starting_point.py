"""Starting from weights that exist: fine-tuning, and 2D views that are already trained."""

from collections.abc import Sequence
from pathlib import Path

from ..core.errors import InputError, log
from ..model.spec import ModelSpec
from ..model.weights import Trained, read_trained
from ..networks.contract import AnyNetwork, Composite
from ..networks.registry import CHOICES, build_network


def fit_to_source(model: ModelSpec, source: ModelSpec) -> ModelSpec:
    """Take the network's size from the weights to fine-tune. What the user chose must already agree with them."""
    for name in ("method", *CHOICES, "in_channels"):
        if getattr(model, name) != getattr(source, name):
            raise InputError(
                f"init_from: those weights have {name} {getattr(source, name)}, not {getattr(model, name)}"
            )
    if model.backbone_args != source.backbone_args:
        raise InputError(f"init_from: those weights have backbone_args {source.backbone_args}; give the same")
    return model.replace(**source.model_dump(include={"size_2d", "size_3d", "lean_2d", "lean_3d", "anisotropic"}))


def load_for_fine_tuning(network: AnyNetwork, model: ModelSpec, source: Trained) -> None:
    """Load every tensor, except that layers whose shape follows the classes stay fresh if the classes differ."""
    old, own = source.state(), network.state_dict()
    fresh: set[str] = set()
    if list(source.record.model.classes.labels.values()) != list(model.classes.labels.values()):
        count = 2 if len(model.classes.labels) == 1 else 1
        other = build_network(model.replace(classes={"labels": dict(enumerate("ab"[:count], 1))})).state_dict()
        fresh = {name for name in own if own[name].shape != other[name].shape}
        log.info("The classes differ from those of init_from, so the head starts afresh")
    if own.keys() != old.keys() or any(own[name].shape != old[name].shape for name in own.keys() - fresh):
        raise InputError("init_from: that 3D network was planned for voxels of another shape; use the same spacing")
    network.load_state_dict(old | {name: own[name] for name in fresh})


def load_views(network: AnyNetwork, model: ModelSpec, bundles: Sequence[Path]) -> dict[str, Trained]:
    """Put trained `2d` bundles in place of a multi-view network's members. Gives them by view."""
    if bundles and not isinstance(network, Composite):
        raise InputError(f"views_from does not apply to the method {model.method}")
    views: dict[str, Trained] = {}
    for bundle in bundles:
        trained = read_trained(bundle)
        given = trained.record.model
        shared = ("backbone", "size_2d", "lean_2d", "preprocessing", "classes")
        same = all(getattr(given, name) == getattr(model, name) for name in shared)
        if given.method != "2d" or not same:
            raise InputError(
                f"views_from: {bundle} is not a 2d model with this bundle's size, preprocessing and classes"
            )
        assert isinstance(network, Composite)
        trained.load_into(network.members[given.slice_axis])
        views[given.view] = trained
    return views
