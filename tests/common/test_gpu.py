import pytest
import torch

from interslice.bundle.parts import LabelInferer
from interslice.model.weights import read_trained
from tests.helpers import VARIANTS, evaluate, lively_network, make_bundle, tiny_model, train, variant_id

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("variant", VARIANTS, ids=variant_id)
def test_cuda_inference_equals_the_cpus(variant):
    model = tiny_model(patch=(16, 16, 8), **variant)
    network, image = lively_network(model), torch.randn(1, 27, 21, 9)
    expected = LabelInferer(model, "float32").probabilities(image, network)
    inferer = LabelInferer(model, "float32")
    assert (inferer.probabilities(image, network.cuda()) - expected).abs().mean() < 5e-3  # Convolutions use TF32.
    assert inferer.labels(image, network, (40, 30, 5)).shape == (40, 30, 5)


@pytest.mark.parametrize("precision", ["auto", "float16"])
@pytest.mark.parametrize("variant", VARIANTS, ids=variant_id)
def test_every_method_trains_on_cuda_with_the_data_held_there(tmp_path, phantoms, variant, precision):
    bundle = make_bundle(tmp_path / "model", **variant)
    trainer = train(bundle, phantoms, device="cuda", precision=precision, recipe="vu", epochs=2)
    assert trainer.state.output["image"].is_cuda and trainer.gpu_memory.peak_mb > 0
    assert "float32" not in read_trained(bundle).record.training["hardware"]
    assert len(evaluate(bundle, phantoms, device="cuda")) == 4


def test_cuda_learns_and_mixed_precision_keeps_the_score(tmp_path, phantoms):
    train(
        bundle := make_bundle(tmp_path / "model"), phantoms, device="cuda", epochs=4, epoch_steps=40, learning_rate=0.01
    )
    mixed, full = (
        sum(float(row["dice"]) for row in evaluate(bundle, phantoms, device="cuda", precision=precision)) / 4
        for precision in ("auto", "float32")
    )
    assert full > 0.85 and mixed == pytest.approx(full, abs=0.005)


@pytest.mark.parametrize("method", ["multislice", "3d"])
def test_a_step_never_waits_and_a_cuda_graph_can_hold_it(tmp_path, phantoms, method):
    stage = train(make_bundle(tmp_path, method, backbone="lean"), phantoms, device="cuda", precision="bfloat16").stage
    for group in stage.optimizer.param_groups:
        group["lr"] = torch.tensor(0.003, device="cuda")
    torch.cuda.set_sync_debug_mode("error")
    try:
        with torch.cuda.stream(side := torch.cuda.Stream()):
            batch = stage.batch()
            first = stage.learn(**batch)[0]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=side):
        loss, _ = stage.learn(**batch)
    for _ in range(30):
        graph.replay()
    assert loss < first
