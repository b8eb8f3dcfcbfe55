"""The CUDA path on a simulated device: no mixing of devices, and no waiting that grows with the work."""

import pytest
import torch
from ignite.engine import Events
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map

import interslice
from interslice.bundle.running import open_config
from interslice.core.errors import InputError
from interslice.inference.labeller import Labeller
from interslice.inference.streaming import SLAB_VOXELS
from interslice.model.weights import read_trained
from interslice.networks.registry import METHODS
from interslice.transforms import augment
from tests.helpers import evaluate, lively_network, load, make_bundle, tiny_model, train, weights_of
from tests.simulated_device import simulated_device

ON_DEVICE = {"device": "cuda", "precision": "float32"}
STRONG = {"augmentation": {"ramp_passes": 0, "fade": 0, "spatial_chance": 1}}


@pytest.fixture
def device():
    with simulated_device() as simulated:
        yield simulated
    for cached in (augment._blur, augment._offsets):
        cached.cache_clear()


def trainer_for(bundle, data, **settings):
    return open_config(
        bundle, "train", dataset_dir=data, **{"epochs": 1, "epoch_steps": 4} | ON_DEVICE | settings
    ).trainer


def test_the_simulation_notices_mixing_and_waiting(device):
    here, there = torch.ones(3), torch.ones(3, device="cuda")
    with pytest.raises(RuntimeError, match="same device"):
        here + there[:3] * 2
    with pytest.raises(TypeError, match="numpy"):
        there.numpy()
    assert there.sum().item() == 3 and here.to("cuda").is_cuda and there.cpu().is_cpu
    assert here.pin_memory().to("cuda", non_blocking=True).device.type == "cuda"
    assert +device.waits == {"item": 1, "to device": 1, "to host": 1}


@pytest.mark.parametrize("method", sorted(METHODS))
def test_every_method_trains_resumes_and_segments_there(tmp_path, phantoms, device, method, logged):
    bundle = make_bundle(tmp_path, method, backbone="lean", recipe=STRONG | {"validation": 0.2})
    trainer, waits = trainer_for(bundle, phantoms), []

    @trainer.on(Events.ITERATION_COMPLETED)
    def stop_after_three():
        waits.append(device.waits.total())
        if len(waits) == 3:
            trainer.save(trainer.stage.state())
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        trainer.run()
    assert waits[0] == waits[2], device.waits
    trainer_for(bundle, phantoms).run()
    assert "Training on simulated device" in logged.text and "at step 3" in logged.text
    assert 999 < read_trained(bundle).record.training["peak_memory_mb"] < 1000  # Without the cases.

    scan = phantoms / "imagesTr" / "phantom_000.nii.gz"
    there, here = (
        interslice.predict(bundle, scan, tmp_path / name, device=name, precision="float32", probabilities=True)[0]
        for name in ("cuda", "cpu")
    )
    assert abs(load(there.files[-1]) - load(here.files[-1])).max() < 1e-3
    assert len(evaluate(bundle, phantoms, **ON_DEVICE)) == 4


@pytest.mark.parametrize("free", [8 << 30, 0], ids=["gathered", "copied"])
@pytest.mark.parametrize("choices", [{"method": "3d"}, {"method": "convlstm", "view": "sagittal"}, {"slices": 7}])
def test_batches_and_weights_are_those_of_the_cpu(tmp_path, phantoms, device, monkeypatch, free, choices):
    monkeypatch.setattr("interslice.training.memory.free_bytes", lambda _: 8 << 30)
    device.free, batches = free, {"cpu": [], "cuda": []}
    for name, seen in batches.items():
        trainer = trainer_for(make_bundle(tmp_path / name, recipe=STRONG, **choices), phantoms, device=name)

        @trainer.on(Events.ITERATION_COMPLETED)
        def keep(trainer, seen=seen):
            assert bool(trainer.stage.sampler.cases.bank) == (bool(free) and trainer.state.device.type == "cuda")
            seen.append([trainer.state.output[key].cpu() for key in ("image", "label")])

        trainer.run()
    torch.testing.assert_close(*batches.values(), atol=0, rtol=0)
    kernels = ({n: w for n, w in weights_of(tmp_path / name).items() if w.dim() > 2} for name in batches)
    torch.testing.assert_close(*kernels, atol=0.01, rtol=0)


class Trace(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if "profiler" not in str(function):
            self.calls.append((function, tree_map(lambda one: getattr(one, "shape", one), (args, kwargs))))
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("method", ["multislice", "3d"])
def test_every_step_is_the_same_operations_as_a_cuda_graph_needs(tmp_path, phantoms, device, method):
    stage, traces = train(make_bundle(tmp_path, method, backbone="lean"), phantoms, **ON_DEVICE).stage, []
    for ahead, rate in enumerate((0.01, 0.02)):
        for group in stage.optimizer.param_groups:
            group["lr"] = torch.tensor(rate, device="cuda")
        batch = stage.batch(ahead)
        device.waits.clear()
        with Trace() as trace:
            stage.learn(**batch)
        assert not +device.waits
        traces.append(trace.calls)
    assert traces[0] == traces[1] and len(traces[0]) > 100


@pytest.mark.parametrize(("method", "mirror"), [("multiview", False), ("vfn", False), ("3d", True)])
def test_only_the_mask_comes_back_to_the_host(device, method, mirror):
    model = tiny_model(method, classes=12, patch=(16, 16, 16), mirror_trained=True)
    labels = Labeller(model, "float32", mirror).labels(
        torch.randn(1, 32, 30, 28), lively_network(model).cuda(), (40,) * 3
    )
    assert labels.is_cpu and device.bytes_to_host < 1.1 * labels.nbytes and device.waits["to host"] <= 4


def test_inference_goes_on_in_smaller_slabs_when_memory_runs_out(device, monkeypatch, logged):
    monkeypatch.setitem(SLAB_VOXELS, "cuda", 32**3)
    model, image = tiny_model("multiview"), torch.randn(1, 32, 32, 32)
    network, labeller = lively_network(model).cuda(), Labeller(model, "float32")
    expected = labeller.labels(image, network, image.shape[1:])
    device.largest_result = 300_000
    assert (labeller.labels(image, network, image.shape[1:]) == expected).float().mean() > 0.999
    assert "ran out of memory" in logged.text
    device.largest_result = 50_000
    with pytest.raises(InputError, match="set device to cpu"):
        labeller.labels(image, network, image.shape[1:])


def test_training_that_runs_out_of_memory_says_what_to_change(tmp_path, phantoms, device):
    device.largest_result = 400_000
    with pytest.raises(InputError, match=r"cuda:0 ran out of memory.*Lower batch_size"):
        train(make_bundle(tmp_path), phantoms, batch_size=16, **ON_DEVICE)
