import numpy as np
import pytest
import torch

import interslice
from interslice.core.files import read_json
from interslice.model.weights import read_trained
from interslice.tools.benchmarks.stock import Segmenter, plain_network
from interslice.tools.cli.main import main
from tests.helpers import dice, lively_network, load, tiny_model


@pytest.mark.parametrize("method", ["2d", "3d"])
@torch.no_grad()
def test_stock_monai_gets_the_same_network(method):
    network, image = lively_network(tiny_model(method)), torch.randn(1, 1, 16, 24, 8)
    plain = plain_network(network)
    found = plain(image) if method == "3d" else torch.stack([plain(one) for one in image.unbind(-1)], -1)
    torch.testing.assert_close(found, network(image), atol=1e-4, rtol=1e-4)


def test_stock_monai_gives_the_same_mask_of_the_organs(trained_bundle, phantoms, tmp_path):
    trained, scan = read_trained(trained_bundle), phantoms / "imagesTr" / "phantom_000.nii.gz"
    model = trained.record.model.replace(keep_largest=(), drop_specks=())
    Segmenter(plain_network(trained.network()), model, torch.device("cpu"), tmp_path / "stock")(scan)
    [ours] = interslice.predict(trained_bundle, scan, tmp_path / "ours", precision="float32")
    theirs = load(next((tmp_path / "stock").iterdir()))
    assert set(np.unique(theirs)) == {0, 1, 2}
    # The two resample on slightly different grids, which moves the edges of organs this small.
    assert dice(theirs, load(ours.files[0])) > 0.9


def test_the_benchmark_runs(tmp_path):
    parts = "training,inference,scoring,streaming"
    assert main(["benchmark", "--quick", "--parts", parts, "--output_dir", str(tmp_path)]) == 0
    figures = read_json(tmp_path / "benchmark.json")["figures"]
    assert len(figures) >= 11 and all(figure["ours"] > 0 for figure in figures)


def test_the_race_scores_both_sides_on_one_fold(phantoms, tmp_path):
    options = ["--parts", "race", "--dataset_dir", str(phantoms), "--output_dir", str(tmp_path)]
    assert main(["benchmark", "--quick", *options]) == 0
    long, short = read_json(tmp_path / "benchmark.json")["figures"]
    assert long["stock"] == short["stock"] and "SegResNet" in long["remark"] and "after 1 min" in short["what"]
