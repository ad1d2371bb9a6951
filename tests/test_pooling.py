"""Pooling folders and trainings, and what a report forecasts."""

import shutil

import numpy as np
import pytest
from scipy import stats

from benchmarks.coverage import simulate_forecasts, simulate_trainings
from eft.analysis.report_data import RunOnTask, TaskRow
from eft.analysis.verdict import overall
from eft.errors import UserError
from eft.runs import write_json
from tests.helpers import own_task, read, run


@pytest.fixture(scope="module")
def evaluated(tmp_path_factory):
    """One evaluation made at once, and the same in three pieces."""
    folder = tmp_path_factory.mktemp("pooling")
    a, b = (own_task(folder / name, f"def run():\n    x = {x}\n    return x") for name, x in (("a", 1.5), ("b", 2.5)))
    pieces = {
        "whole": (f"[{a},{b}]", [2, 5, 7]),
        "part-0": (f"[{a},{b}]", [2]),
        "part-1": (a, [5, 7]),
        "part-2": (b, [5, 7]),
    }
    for name, (tasks, seeds) in pieces.items():
        run("eval", f"tasks={tasks}", f"seeds={seeds}", "scripted=true", "iterations=4", f"out={folder / name}")
    return folder


def altered(source, copy, factor=1.0, terms=(), **model):
    """A copy of an evaluation, as if another model had made it."""
    saved = read(shutil.copytree(source, copy) / "results.json")
    saved["model"] |= model
    saved["terms"] |= dict(terms)
    for result in saved["results"]:
        result["best"] *= factor
    write_json(copy / "results.json", saved)
    return copy


def report(out, *overrides):
    run("report", *overrides, f"out={out}")
    return read(out / "report.json")


def test_pieces_of_an_evaluation_pool_to_the_one_made_at_once(evaluated, tmp_path):
    found = report(tmp_path, f"runs=[{evaluated}/whole,{evaluated}/part-*]")
    assert [(each["label"], each["trainings"]) for each in found["runs"]] == [("whole", 1), ("part", 1)]
    for task in found["tasks"].values():
        assert task["runs"]["part"] == task["runs"]["whole"]
        assert task["runs"]["part"]["seeds"] == [2, 5, 7]
    assert (len(found["tasks"]), found["comparisons"][0]["p_value"]) == (2, 1)


def test_what_must_not_be_pooled_is_refused(evaluated, tmp_path):
    first = evaluated / "part-0"

    def made_with(key, value):
        copy = altered(evaluated / "part-1", tmp_path / key)
        manifest = read(copy / "run.json")
        write_json(copy / "run.json", manifest | {"config": manifest["config"] | {key: value}})
        return copy

    refusals = {
        evaluated / "whole": "part-0/a/seed-2 and .*whole/a/seed-2 are the same seed",
        first: "named twice",
        altered(evaluated / "part-1", tmp_path / "terms", terms={"search.islands": 9}): "unequal terms .search.islands",
        altered(evaluated / "part-1", tmp_path / "tuned", tasks=["x"], weights_hash="1"): "trained only one",
        made_with("iterations", 9): "iterations=4 and 9",
        made_with("scripted", "rule"): "scripted was True, now rule",
        tmp_path / "none-*": "no folder matches",
    }
    for second, reason in refusals.items():
        with pytest.raises(UserError, match=reason):
            report(tmp_path / "report", f"runs=[[{first},{second}]]")


def test_trainings_of_one_recipe_bring_their_noise_into_the_interval(evaluated, tmp_path):
    whole = evaluated / "whole"
    factors = [1.01, 3.0, 1.5]
    for number, factor in enumerate(factors):
        altered(whole, tmp_path / f"finch-{number}", factor, tasks=["x"], weights_hash=str(number))
    lucky = tmp_path / "finch-1"
    found = report(tmp_path / "report", f"runs=[{whole},{lucky},{tmp_path}/finch-*]", "labels=[base,lucky,recipe]")
    assert [each["distinguishable"] for each in found["comparisons"]] == [True, False]
    assert "recipe pools 3 models as trainings" in found["notes"][0]
    runs = found["tasks"]["a"]["runs"]
    values = np.outer(factors, runs["base"]["values"])
    halves = [np.ptp(stats.ttest_1samp(values.mean(axis), 0).confidence_interval()) / 2 for axis in (0, 1)]
    assert runs["recipe"]["value"] == pytest.approx(values.mean())
    assert runs["recipe"]["high"] == pytest.approx(values.mean() + np.hypot(*halves))
    assert found["comparisons"][1]["mean_gain"]["low"] < 0 < found["comparisons"][0]["mean_gain"]["low"]


def test_one_model_under_two_labels_is_called_the_same(evaluated, tmp_path):
    a, b = (altered(evaluated / "whole", tmp_path / name, weights_hash="1") for name in "ab")
    assert report(tmp_path / "report", f"runs=[{a},{b}]")["notes"] == ["a and b are the same model."]


def test_intervals_cover_the_noise_of_training_only_if_trainings_are_pooled():
    alone = simulate_trainings(tasks=3, trainings=1, spread=0.1, trials=40)
    assert (alone["mean gain"] < 0.8, alone["false alarms"] > 0.15) == (True, True)
    pooled = simulate_trainings(tasks=3, trainings=3, spread=0.1, trials=80)
    assert pooled["false alarms"] <= 0.075
    assert all(pooled[name] >= 0.9 for name in ("one task", "mean gain", "median gain", "P(improvement)")), pooled


def test_the_smallest_gain_is_seen_about_four_times_in_five():
    assert 0.65 <= simulate_forecasts(tasks=4, seeds=4, trainings=1, trials=80)["the smallest gain is seen"] <= 0.95


def compared(base, other):
    runs = {"base": RunOnTask(list(base), np.mean(base)), "other": RunOnTask(list(other), np.mean(other))}
    return overall({"task": TaskRow(True, 0.0, runs)}, "base", "other")


def test_forecasts_agree_with_the_textbooks_formulas():
    noise = stats.norm.ppf((np.arange(12) + 0.5) / 12)
    result = compared(100 + noise, 100.5 + noise)
    z = stats.norm.ppf(0.975) + stats.norm.ppf(0.8)
    noethers = z**2 / (6 * (result.probability_of_improvement.value - 0.5) ** 2)
    assert 12 + result.more_seeds == pytest.approx(noethers, rel=0.15)
    t = stats.t.ppf(0.975, 22) + stats.t.ppf(0.8, 22)
    assert result.smallest_gain == pytest.approx(t * noise.std(ddof=1) * (2 / 12) ** 0.5 / 100, rel=0.2)
    assert f"about {result.more_seeds} more seeds each" in result.outlook


def test_a_design_that_can_see_nothing_and_runs_that_are_level_say_so():
    result = compared([1, 2, 3], [4, 5, 6])  # at best p = 0.1
    assert (result.smallest_gain, result.more_seeds <= 6) == (None, True)
    assert "no gain could have been seen" in result.outlook
    level = compared([1, 2, 3, 4], [1, 2, 3, 4])
    assert (level.more_seeds, "would not settle" in level.outlook) == (None, True)
