import re

import pytest
from public_data import DATA, needs_data
from scripts import run_example


def test_the_demo_learns():
    output = run_example("demo.py")
    assert float(re.findall(r"accuracy (\S+)", output)[-1]) > 0.78
    assert "rows a second" in output


@needs_data
@pytest.mark.parametrize(
    ("path", "rows"), [("tfrecord/taxi_sharded/*.gz", r"\d,\d{3}"), ("csv/chicago_taxi.csv", "15,002")]
)
def test_the_demo_on_real_files_with_missing_values(path, rows):
    assert re.search(f"{rows} rows in", run_example("demo.py", DATA / path))


def test_lightning_resumes_mid_epoch(tmp_path):
    assert "1000 rows, each seen [3] times in 60 steps" in run_example("lightning_resume.py", cwd=tmp_path)


def test_keras_fits():
    assert float(re.search(r"accuracy (\S+) after 15\d steps", run_example("keras_fit.py"))[1]) > 0.95


def test_jax_finds_the_weights():
    assert "weights 1.00 -2.00 0.50" in run_example("jax_loop.py")


def test_predictions_join_back():
    assert "90 predictions; the worst is house 70, on line 72" in run_example("join_predictions.py")


def test_one_table_through_every_source():
    output = run_example("every_source.py")
    assert output.count("1000 of 1000 rows keep the rule") == 4
    assert len(re.findall(r"images \(4, 16, 16, 3\) blue: (.*) labels: \1", output)) == 2


def test_both_penalties_cut_the_sculpting_fivefold_and_keep_most_of_the_auc(tmp_path):
    output = run_example("pivots.py", tmp_path / "plot.png")
    (plain_auc, plain_divergence), *others = (
        map(float, pair) for pair in re.findall(r"AUC (\S+), divergence (\S+)", output)
    )
    assert len(others) == 2 and (tmp_path / "plot.png").stat().st_size > 10_000
    for auc, divergence in others:
        assert divergence < plain_divergence / 5
        assert auc - 0.5 > 0.75 * (plain_auc - 0.5)


def test_the_image_classifier_learns_from_crops(tmp_path):
    output = run_example("image_classifier.py", tmp_path / "picture.png")
    assert float(re.findall(r"accuracy (\S+)", output)[-1]) > 0.9 and (tmp_path / "picture.png").exists()


def test_both_genomic_analyses_find_the_planted_variants(tmp_path):
    planted, model, scan = re.findall(r"\[.*\]", run_example("genomics.py", tmp_path / "plot.png"))
    assert planted == model == scan and (tmp_path / "plot.png").exists()


def test_two_robots_have_equal_shares_and_one_scale(tmp_path):
    output = run_example("action_chunks.py", tmp_path, tmp_path / "plot.png")
    assert "images (64, 2, 48, 48, 3), actions (64, 8, 3)" in output
    assert output.count("50% of rows, moves from -1.0 to 1.0") == 2


def test_the_forecaster_beats_repeating_yesterday(tmp_path):
    output = run_example("forecaster.py", tmp_path, tmp_path / "plot.png")
    assert f"{20 * (2000 - 96 - 24 + 1):,} training windows" in output
    error, yesterday = map(float, re.search(r"error (\S+); as yesterday (\S+)", output).groups())
    assert error < 0.6 * yesterday


def test_the_recommender_learns_and_serves_what_it_evaluated(tmp_path):
    output = run_example("recommender.py", tmp_path)
    assert float(re.search(r"50% of training rows; AUC (\S+)", output)[1]) > 0.78
    served, evaluated = map(float, re.search(r"served (\S+), evaluated (\S+)", output).groups())
    assert served == pytest.approx(evaluated, abs=2e-4)
