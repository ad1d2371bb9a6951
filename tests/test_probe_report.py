"""Comparing probes: the statistics against independent answers, and the terms of a verdict."""

from itertools import combinations
from statistics import fmean

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from benchmarks.probe import rank_test
from eft.analysis import intervals
from eft.analysis.probe_intervals import PromptDesign, best_of
from eft.errors import UserError
from eft.models.checkpoints import ModelDescription
from eft.probe.outcomes import ProbeFile, PromptOutcomes, ReplyOutcome
from eft.runs import write_json
from eft.tasks.task import TaskDescription
from tests.helpers import read, run


def saved_probe(folder, gains, weights=None, first_prompt=0, version="1", trained_on=(), **terms):
    """`gains` has each task's gains, by prompt and sample."""

    def reply(gain):
        return ReplyOutcome("imp" if gain else "reg", gain, 1.0, 1.0 + gain, False, None, 10, 10, False)

    prompts = [
        PromptOutcomes(task, f"{number:03}", "early", "short", 1.0, list(map(reply, replies)))
        for task, rows in gains.items()
        for number, replies in enumerate(np.asarray(rows, dtype=float).tolist(), first_prompt)
    ]
    tasks = dict.fromkeys(gains, TaskDescription("toy", True, None, None, version, False))
    folder.mkdir()
    model = ModelDescription("<i>model</i>", weights or folder.name, list(trained_on))
    ProbeFile(model, tasks, {"temperature": 0.7} | terms, prompts).write(folder)
    write_json(folder / "run.json", {"format": 2, "stage": "probe", "finished": True, "config": {}, "inputs": {}})
    return folder


def report(tmp_path, runs, *overrides):
    run("report", f"runs={runs}".replace("@", f"{tmp_path}/"), *overrides, f"out={tmp_path / 'report'}")
    return read(tmp_path / "report/report.json")


def noisy(seed, shift=0.0):
    """Prompts differ far more than models do."""
    ease = np.random.default_rng(0).uniform(0.1, 2, (2, 20, 1))
    return dict(zip("ab", ease + shift + np.random.default_rng(seed).uniform(0, 0.05, (2, 20, 4)), strict=True))


@given(st.lists(st.floats(0, 10), min_size=1, max_size=7), st.data())
def test_the_best_of_k_is_the_mean_over_all_picks(gains, data):
    k = data.draw(st.integers(1, len(gains)))
    assert best_of(gains, k) == pytest.approx(fmean(map(max, combinations(gains, k))))


def test_on_one_task_with_even_noise_it_is_the_paired_t_test():
    base = np.random.default_rng(0).uniform(0, 5, (1, 12))
    other = base + 0.3 + np.resize([0.5, -0.5], 12)
    expected = stats.ttest_rel(other[0], base[0])
    design = PromptDesign(["a"] * 12)
    found = design.difference(base, other)
    assert (found.low, found.high) == pytest.approx(tuple(expected.confidence_interval()))
    assert design.p_value(base, other) == pytest.approx(expected.pvalue)


def test_a_share_without_spread_has_wilsons_interval_over_the_prompts():
    found = PromptDesign(["a"] * 20).share(np.ones((1, 20)))
    assert (found.low, found.high) == pytest.approx(tuple(stats.binomtest(20, 20).proportion_ci(method="wilson")))


def test_tasks_weigh_the_same_however_many_prompts_they_have():
    assert PromptDesign(["a", "a", "a", "b"]).amount(np.array([[0.0, 0, 0, 1]])).value == 0.5


def test_a_few_prompts_that_all_differ_alike_are_no_verdict():
    assert PromptDesign(["a"] * 3).p_value(np.zeros((1, 3)), np.ones((1, 3))) == 0.25


@pytest.mark.parametrize(("trainings", "training_noise"), [(1, 0), (2, 0.1), (2, 0.5), (3, 0.5)])
def test_false_alarms_stay_at_5_percent_with_skewed_gains_and_unequal_trainings(trainings, training_noise):
    random = np.random.default_rng(0)
    design = PromptDesign(list("abcd") * 12)
    alarms = 0
    for _ in range(500):
        ease = random.lognormal(0, 1, (48, 1))
        skill = 1 + training_noise * random.uniform(-1, 1, (trainings, 1, 1))
        taste = random.uniform(0, 2, (2, 1, 48, 1))  # each model has prompts that suit it, in all its replies
        luck = random.exponential(size=(2, trainings, 48, 4)) * (random.random((2, trainings, 48, 4)) < 0.3)
        base, other = ease * taste * luck
        alarms += design.p_value(base[:1].mean(axis=-1), (skill * other).mean(axis=-1)) < 0.05
    assert alarms <= stats.binom.ppf(0.99, 500, 0.05)


def test_pairing_sees_a_lead_far_smaller_than_the_prompts_differ(tmp_path):
    for name, seed, shift in [("base", 1, 0), ("twin", 2, 0), ("better", 3, 0.03)]:
        saved_probe(tmp_path / name, noisy(seed, shift), trained_on=["a"] if shift else [])
    found = report(tmp_path, "[@base,@twin,@better]")
    assert [each["distinguishable"] for each in found["comparisons"]] == [False, True]
    lead = found["comparisons"][1]["overall"]["gain"]
    assert 0.02 < lead["low"] < 0.03 < lead["high"] < 0.04
    assert found["runs"][2]["overall"]["gain"]["low"] < found["runs"][0]["overall"]["gain"]["value"]
    assert "better proposes better than base" in found["comparisons"][1]["verdict"]
    assert found["warnings"] == ["better was trained on a, so its results there are not held out."]
    assert "<i>model" not in (tmp_path / "report/index.html").read_text()


def test_a_lead_on_one_task_is_not_claimed_for_other_tasks(tmp_path):
    saved_probe(tmp_path / "base", noisy(1))
    saved_probe(tmp_path / "other", noisy(2) | {"b": noisy(2, 0.5)["b"]})
    (found,) = report(tmp_path, "[@base,@other]")["comparisons"]
    assert found["on_new_tasks"]["gain"]["low"] < 0 < found["overall"]["gain"]["low"]
    assert "to say so of other tasks" in found["verdict"]


def test_tiny_steps_do_not_win_by_their_imp_share(tmp_path):
    bold = np.random.default_rng(0).random((40, 4)) < 0.3
    saved_probe(tmp_path / "bold", {"a": 0.5 * bold})
    saved_probe(tmp_path / "timid", {"a": np.full((40, 4), 0.001)})
    (found,) = report(tmp_path, "[@bold,@timid]")["comparisons"]
    assert found["overall"]["imp"]["low"] > 0
    assert found["overall"]["root_gain"]["value"] == pytest.approx(0.001**0.5 - bold.mean() * 0.5**0.5)
    assert "timid proposes worse than bold" in found["verdict"]


def test_trainings_that_disagree_widen_the_interval(tmp_path):
    for seed, (name, shift) in enumerate({"base": 0, "lucky": 0.2, "plain": 0.02, "alike": 0.2}.items()):
        saved_probe(tmp_path / name, noisy(seed, shift))
    assert report(tmp_path, "[@base,[@lucky,@alike]]")["comparisons"][0]["distinguishable"]
    (found,) = report(tmp_path, "[@base,[@lucky,@plain]]")["comparisons"]
    assert found["distinguishable"] is False
    assert found["overall"]["gain"]["high"] == pytest.approx(0.11 + 12.706 * 0.09, rel=0.05)


def test_folders_of_one_model_add_their_tasks_but_never_count_twice(tmp_path):
    saved_probe(tmp_path / "whole", noisy(1), weights="w")
    for task in "ab":
        saved_probe(tmp_path / task, {task: noisy(1)[task]}, weights="w")
    whole, pooled = report(tmp_path, "[@whole,[@a,@b]]", "labels=[whole,pooled]")["runs"]
    assert pooled == whole | {"label": "pooled"}
    with pytest.raises(UserError, match="must not count twice"):
        report(tmp_path, "[[@whole,@a]]")


def test_a_verdict_needs_equal_terms_and_the_same_prompts(tmp_path):
    saved_probe(tmp_path / "base", noisy(1))
    saved_probe(tmp_path / "hot", noisy(2, 0.5), temperature=1.0)
    saved_probe(tmp_path / "elsewhere", noisy(2), first_prompt=1)
    saved_probe(tmp_path / "changed", noisy(2), version="2")
    assert report(tmp_path, "[@base,@hot]")["comparisons"][0]["distinguishable"] is None
    assert report(tmp_path, "[@base,@hot]", "compare=[temperature]")["comparisons"][0]["distinguishable"]
    refused = {
        "[@base,@elsewhere]": "answered different prompts",
        "[[@base,@elsewhere]]": "answered different prompts",
        "[[@base,@hot]]": "unequal terms",
        "[@base,@changed]": "different versions of a",
        "[@base,@report]": "compared only with probes",
    }
    for runs, message in refused.items():
        with pytest.raises(UserError, match=message):
            report(tmp_path, runs)


def test_the_benchmarks_quick_test_of_searches_agrees_with_the_reports():
    base, other = np.random.default_rng(3).normal([[[0.0]], [[0.6]]], 1, (2, 8, 4)).round(1)
    quick = 2 * stats.norm.sf(abs(rank_test(base, other)))
    assert quick == pytest.approx(intervals.p_value(base.tolist(), other.tolist(), [0] * 8), abs=0.02)


def test_more_samples_or_trainings_win_no_more_prompts(tmp_path):
    stream = np.random.default_rng(0)
    for name, samples in [("few", 1), ("many-0", 8), ("many-1", 8), ("many-2", 8)]:
        saved_probe(tmp_path / name, {"a": stream.exponential(size=(600, samples)) ** 3}, samples=samples)
    (compared,) = report(tmp_path, "[@few,@many-*]", "compare=samples")["comparisons"]
    assert compared["prompts_won"] == pytest.approx(300, abs=35)
    assert compared["prompts_won"] + compared["prompts_lost"] == pytest.approx(600, abs=1)
