import os
import shutil
import subprocess
from dataclasses import asdict

import numpy as np
import pytest
from scipy import stats

from benchmarks.coverage import simulate
from eft.analysis import intervals
from eft.analysis.report_data import RunOnTask, TaskRow
from eft.analysis.verdict import overall
from eft.errors import UserError
from tests.helpers import edit, read, run

HOSTILE = "</pre><script>document.title='hacked'</script><img src=x onerror=\"document.title='hacked'\">"


def task(base, other, maximize=True, initial=0.0, best_known=None):
    runs = {"base": RunOnTask(base, np.mean(base)), "other": RunOnTask(other, np.mean(other))}
    return TaskRow(maximize, initial, runs, best_known)


@pytest.mark.parametrize(
    ("base", "finch", "mean", "median"),
    [
        ("Qwen3.5-2B", "Finch-2B", 1.56, 0.21),
        ("Qwen3.5-4B", "Finch-4B", 3.51, 1.65),
        ("Qwen3-8B", "Finch-8B", 3.17, 2.00),
        ("Qwen3.5-9B", "Finch-9B", 10.18, 1.94),
    ],
)
def test_the_papers_table_gives_its_recomputed_gains(shared, base, finch, mean, median):
    published = read(shared / "finch_results.json")
    table, lower = published["main"], published["lower_is_better"]
    tasks = {name: task([value], [table[finch][name]], name not in lower) for name, value in table[base].items()}
    result = asdict(overall(tasks, "base", "other"))
    assert [round(100 * result[key]["value"], 2) for key in ("mean_gain", "median_gain")] == [mean, median]
    assert result["mean_gain"]["low"] is None
    assert "single seed" in result["verdict"]


def test_direction_a_base_of_zero_and_normalising():
    tasks = {
        "lower": task([10, 10], [8, 8], maximize=False, initial=12, best_known=4),
        "zero": task([0, 4], [6, 6], best_known=8),
        "negative": task([-4, -4], [-5, -5], initial=-8),
    }
    result = asdict(overall(tasks, "base", "other"))
    assert {name: gain["value"] for name, gain in result["gains"].items()} == {"lower": 0.2, "negative": -0.25}
    assert result["without_relative_gain"] == ["zero"]
    assert result["normalised_gain"]["value"] == pytest.approx((2 / 8 + 4 / 8 - 1 / 4) / 3)
    assert result["probability_of_improvement"]["value"] == pytest.approx(2 / 3)


def test_intervals_and_the_p_value_agree_with_scipy():
    base, other = [1.0, 2.0, 4.0, 4.5], [3.0, 5.0, 6.0, 9.0, 7.0]
    single, welch = intervals.mean(base), stats.ttest_ind(other, base, equal_var=False).confidence_interval()
    assert (single.low, single.high) == pytest.approx(tuple(stats.ttest_1samp(base, 0).confidence_interval()))
    difference = intervals.over_tasks([base], [other], lambda old, new: new - old, np.mean)
    assert (difference.low, difference.high) == pytest.approx(tuple(welch), abs=0.2)
    assert intervals.p_value([base], [other], [0]) == pytest.approx(stats.mannwhitneyu(base, other).pvalue, abs=0.015)


@pytest.mark.parametrize("seeds", [3, 5])
def test_intervals_cover_and_one_model_is_not_called_different_from_itself(seeds):
    rates = simulate(tasks=6, seeds=seeds, trials=300)
    assert rates.pop("false alarms") <= 0.075
    assert all(0.91 <= rate <= 0.995 for rate in rates.values()), rates


def evaluation(out, *overrides):
    run("eval", "tasks=[circle_packing_26,erdos_min_overlap]", "search=short", "iterations=8", f"out={out}", *overrides)
    return out


def test_the_report_compares_runs_and_keeps_model_text_as_text(server, tmp_path, capsys):
    server.answer = lambda _: {"content": edit("    spread = 0.35", f"    spread = 0.45  # {HOSTILE}")}
    runs = (evaluation(tmp_path / "stuck", *server.overrides), evaluation(tmp_path / "scripted", "scripted=true"))
    run(
        "report",
        f"runs=[{runs[0]},{runs[1]}]",
        "labels=['$<b>stuck$',scripted]",
        "num_tasks=[0,5]",
        f"out={tmp_path / 'report'}",
    )
    assert capsys.readouterr().out.strip().endswith(str(tmp_path / "report/index.html"))
    report, results = read(tmp_path / "report/report.json"), read(runs[1] / "results.json")["results"]
    best = [result["best"] for result in results if result["task"] == "erdos_min_overlap"]
    row = report["tasks"]["erdos_min_overlap"]
    assert (row["runs"]["scripted"]["value"], row["published"]) == (pytest.approx(np.mean(best)), {})
    stuck = report["runs"][0]
    assert stuck["tokens_per_improvement"] == pytest.approx(20 / stuck["shares"]["imp"])
    assert stuck["imp_among_valid"] == 1
    assert len(list((tmp_path / "report/figures").glob("*.pdf"))) == 3
    page = (tmp_path / "report/index.html").read_text()
    assert "&lt;script&gt;" in page
    assert not any(markup in page for markup in ("<script", "<b>stuck", "<img src=x", 'src="http', "href="))

    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("the rest needs Chromium")
    flags = "--headless --disable-gpu --disable-quic --no-first-run"
    flags += " --disable-background-networking --disable-component-update --disable-sync"
    command = [
        browser,
        *flags.split(),
        *["--no-sandbox"] * (os.geteuid() == 0),
        f"--user-data-dir={tmp_path / 'profile'}",
    ]
    shown = subprocess.run(
        [*command, "--dump-dom", (tmp_path / "report/index.html").as_uri()], capture_output=True, text=True, timeout=120
    )
    assert "<title>Evaluation report</title>" in shown.stdout
    assert shown.stdout.count('<img src="data:') == 5


def test_unequal_budgets_and_task_versions_are_refused(tmp_path):
    (tmp_path / "initial_program.py").write_text("def run():\n    half = 0.5\n    return [half]")
    base = evaluation(tmp_path / "base", "scripted=true", "seeds=1")
    changes = {"iterations=2": "iterations=8 and 2", f"+upstream.erdos_min_overlap={tmp_path}": "versions of erdos"}
    for number, (override, reason) in enumerate(changes.items()):
        other = evaluation(tmp_path / str(number), "scripted=true", "seeds=1", override)
        with pytest.raises(UserError, match=reason):
            run("report", f"runs=[{base},{other}]", f"out={tmp_path / 'report'}")
