import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from filelock import FileLock
from PIL import Image

import interslice
from interslice.core.errors import InputError
from interslice.core.files import read_json
from interslice.tools.catalog.phantoms import write_dataset
from interslice.tools.cli.main import main
from interslice.tools.study.executors import run_locally
from interslice.tools.study.job import Job
from interslice.tools.study.layout import Study
from interslice.tools.study.spec import GRIDS, Usual, read_spec
from tests.helpers import load, read_rows, run, save, weights_of

SHORT = ["--folds", "2", "--epochs", "1", "--epoch_steps", "2"]


def study(data, folder, *options):
    return main(["study", str(data), "--output_dir", str(folder), *SHORT, *options])


def stamps(folder, pattern="**/*"):
    return {
        path: path.stat().st_mtime_ns
        for path in folder.glob(pattern)
        if path.is_file() and path.name not in ("study.json", ".lock")
    }


@pytest.mark.parametrize(
    ("grid", "variants", "runs"),
    [
        *((f"vu_{name}", 28, 140) for name in ("brats19", "kits19", "ibsr18", "headneck")),
        ("vu_pelvis", 28, 28),
        ("vu_loss", 56, 280),
        ("vu_subsets", 28, 140),
        *((f"zhang_table{number}", count, count) for number, count in enumerate((7, 5, 6, 6, 8), start=1)),
    ],
)
def test_the_papers_grids(grid, variants, runs):
    spec = read_spec("data", grid, output_dir="out")
    assert len({variant.name(Usual("axial")) for variant in spec.variants(Usual("axial"))}) == variants
    assert len(spec.trials(Usual("axial"), range(5))) == runs and len(list(GRIDS.iterdir())) == 12


def test_a_study_file_keeps_its_paths_as_typed_and_names_what_is_wrong(tmp_path):
    path = tmp_path / "study.yaml"
    path.write_text("dataset: 2024_01\noutput_dir: 007\nmethods: 2d, 3D\nmax_minutes: 1e1\n")
    spec = read_spec(str(path), None)
    assert (spec.dataset, spec.output_dir, spec.methods, spec.max_minutes) == (
        tmp_path / "2024_01",
        tmp_path / "007",
        ("2d", "3d"),
        10,
    )
    for text, cause in [
        ("method: [2d]", "method: no such setting"),
        ("slices: [4]", "slices: 4"),
        ("methods: [2d", "YAML"),
    ]:
        path.write_text(text)
        with pytest.raises(InputError, match=cause):
            read_spec(str(path), None)


def test_a_dry_run_lists_and_estimates_and_writes_nothing(phantoms, tmp_path, capsys):
    command = ["study", str(phantoms), "--output_dir", str(tmp_path / "out"), "--dry_run", "--device", "cpu"]
    assert main([*command, "--methods", "2d,multiview", "--max_minutes", "2"]) == 0
    assert "20 runs: about 30 minutes" in capsys.readouterr().out
    assert main([*command, "--grid", "zhang_table5", "--catalog", "spleen"]) == 0
    assert "vfn_fold0_seed0" in capsys.readouterr().out
    assert not (tmp_path / "out").exists()


def open_in_chromium(browser, page, folder):
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync" + (
        " --no-sandbox" if hasattr(os, "geteuid") and os.geteuid() == 0 else ""
    )
    offline = "--host-resolver-rules=MAP * ~NOTFOUND"
    command = [browser, *flags.split(), offline, f"--user-data-dir={folder / 'profile'}", "--window-size=1200,1600"]
    return run([*command, f"--screenshot={folder / 'page.png'}", "--dump-dom", page.as_uri()]).stdout


def test_a_killed_study_finishes_reuses_views_and_reports(dataset, tmp_path):
    (dataset / "dataset.json").write_text(json.dumps({"labels": {"1": "<b>x", "2": "=1+1"}}))
    out, options = (
        tmp_path / "study",
        ["--methods", "2d,multislice,multiview,vfn", "--slices", "1,3", "--run_folds", "0"],
    )
    command = [
        sys.executable,
        "-m",
        "interslice.tools",
        "study",
        str(dataset),
        "--output_dir",
        str(out),
        *SHORT,
        *options,
    ]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and len(list(out.glob("runs/*/result.json"))) < 2:
            time.sleep(0.02)
        process.kill()
    early = stamps(out, "runs/2d_fold0_seed0/**/*")
    assert early and not (out / "report.html").exists()
    assert study(dataset, out, *options) == 0
    assert stamps(out, "runs/2d_fold0_seed0/**/*") == early
    finished = stamps(out)
    assert study(dataset, out, *options) == 0
    assert stamps(out) == finished

    rows = read_rows(out / "results.csv")
    by_variant = {
        name: [(r["case"], r["class"], r["dice"], r["hd95"]) for r in rows if r["variant"] == name]
        for name in ("2d", "multislice_d1")
    }
    assert len(rows) == 5 * 5 * 2 and by_variant["2d"] == by_variant["multislice_d1"]
    assert {row["class"] for row in rows} == {"<b>x", "'=1+1"}
    assert len(list((out / "cache").glob("*.bin"))) == 10
    costs = {row["variant"]: row for row in read_rows(out / "runs.csv")}
    assert [int(costs[name]["steps"]) for name in ("2d", "multiview_weighted", "vfn")] == [2, 6, 8]
    assert float(costs["multiview_weighted"]["parameters"]) == 3 * float(costs["2d"]["parameters"])
    axial, fused = weights_of(out / "runs" / "2d_fold0_seed0"), weights_of(out / "runs" / "vfn_fold0_seed0")
    assert all((fused[f"members.2.{name}"] == tensor).all() for name, tensor in axial.items())
    assert len(interslice.predict(out / "recommended", dataset, tmp_path / "masks")) == 10

    page = (out / "report.html").read_text("utf-8")
    assert '<p id="recommendation">The data are too few to say' in page
    assert page.count('src="data:image/png') == 6 == page.count("src=") and "href=" not in page
    assert "&lt;b&gt;x" in page and "<b>" not in page and r"multislice\_d1 &amp;" in page


def test_the_report_draws_in_a_browser(phantoms, tmp_path):
    browser = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not browser:
        assert not os.environ.get("CI"), "CI installs Chromium"
        pytest.skip("needs Chromium on the PATH")
    assert study(phantoms, tmp_path / "out", "--methods", "2d", "--run_folds", "0") == 0
    assert '<p id="recommendation">Only 2d' in open_in_chromium(browser, tmp_path / "out" / "report.html", tmp_path)
    assert len(Image.open(tmp_path / "page.png").getcolors(10**6)) > 100


def test_changed_data_or_settings_are_noticed(dataset, tmp_path):
    def keys(**options):
        opened = Study.open(
            read_spec(str(dataset), None, **({"output_dir": tmp_path / "out", "methods": "2d"} | options))
        )
        return {job.folder.name: job.key for job in opened.jobs.values()}

    before = keys()
    assert before.items() <= keys(methods="2d,3d").items()
    assert not set(keys(max_minutes=2).values()) & set(before.values())
    label = dataset / "labelsTr" / "phantom_000.nii.gz"
    save(label, load(label)[::-1])
    assert not set(keys().values()) & set(before.values())


def test_a_failed_run_stops_no_other_and_is_tried_again(phantoms, tmp_path):
    (tmp_path / "runs" / "2d_fold0_seed0").mkdir(parents=True)
    (obstacle := tmp_path / "runs" / "2d_fold0_seed0" / "configs").write_text("a file where a folder must go")
    options = ["--methods", "2d,multislice", "--run_folds", "0", "--device", "cpu,cpu"]
    assert study(phantoms, tmp_path, *options) == 1
    assert [row["status"] for row in read_rows(tmp_path / "runs.csv")] == ["failed", "done"]
    assert "2d_fold0_seed0: failed" in (tmp_path / "report.html").read_text()
    obstacle.unlink()
    assert study(phantoms, tmp_path, *options) == 0


class Dying(Job):
    def __call__(self, *_):
        os._exit(9)


def test_a_worker_that_dies_is_a_failed_run(tmp_path):
    job = Dying(tmp_path, "key", None, Path(), Path(), (), None)
    run_locally([job], ["cpu"])
    assert "died" in read_json(tmp_path / "result.json")["error"]


def test_the_regression_reads_several_studies(tmp_path):
    for depth in (6, 12):
        data = write_dataset(tmp_path / f"data{depth}", 4, shape=(20, 20, depth))
        assert (
            study(
                data,
                tmp_path / f"study{depth}",
                "--methods",
                "2d,multislice",
                "--slices",
                "3,5",
                "--run_folds",
                "0",
                "--epoch_steps",
                "20",
            )
            == 0
        )
    assert main(["regress", str(tmp_path / "study6"), str(tmp_path / "study12"), "--output_dir", str(tmp_path)]) == 0
    page = (tmp_path / "regression.html").read_text()
    assert "descriptive only" in page and "<td>mean depth</td>" in page


def test_two_studies_never_share_a_folder_or_lose_a_report(phantoms, tmp_path):
    options = {"folds": 2, "run_folds": 0, "epochs": 1, "epoch_steps": 1}
    first = interslice.study(phantoms, tmp_path / "out", methods="2d", **options).report.read_bytes()
    with FileLock(tmp_path / "out" / ".lock"), pytest.raises(InputError, match="another study is running"):
        interslice.study(phantoms, tmp_path / "out", methods="3d", **options)
    with pytest.raises(InputError, match="study of other data"):
        interslice.study(write_dataset(tmp_path / "other", 4, seed=40), tmp_path / "out", methods="2d", **options)
    assert (tmp_path / "out" / "report.html").read_bytes() == first
    interslice.study(phantoms, tmp_path / "out", methods="multislice", **options)
    assert [path.read_bytes() for path in (tmp_path / "out").glob("previous/*/report.html")] == [first]
