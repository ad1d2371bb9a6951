import ast
import json
from dataclasses import asdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from benchmarks.coverage import simulate
from benchmarks.report import generate_all
from eft.analysis import intervals
from eft.analysis.attempts import _without_texts
from eft.analysis.axes import Axis
from eft.analysis.libraries import libraries_and_routines
from eft.analysis.report_data import RunOnTask, TaskRow
from eft.analysis.verdict import overall
from eft.errors import UserError
from eft.machine import PACKAGE
from eft.records import Reply, Transition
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
    assert len(list((tmp_path / "report/figures").glob("*.pdf"))) == 4
    page = (tmp_path / "report/index.html").read_text()
    assert "&lt;script&gt;" in page
    assert not any(markup in page for markup in ("<script", "<b>stuck", "<img src=x", '="http'))


def test_unequal_budgets_and_task_versions_are_refused(tmp_path):
    (tmp_path / "initial_program.py").write_text("def run():\n    half = 0.5\n    return [half]")
    base = evaluation(tmp_path / "base", "scripted=true", "seeds=1")
    changes = {"iterations=2": "iterations=8 and 2", f"+upstream.erdos_min_overlap={tmp_path}": "versions of erdos"}
    for number, (override, reason) in enumerate(changes.items()):
        other = evaluation(tmp_path / str(number), "scripted=true", "seeds=1", override)
        with pytest.raises(UserError, match=reason):
            run("report", f"runs=[{base},{other}]", f"out={tmp_path / 'report'}")


@pytest.mark.parametrize(
    ("code", "libraries", "routines"),
    [
        (
            "import numpy as np, os.path\nx = np.linalg.norm(np.pi) + jnp.sum(os.path.join())",
            "numpy os",
            "numpy.linalg.norm os.path.join",
        ),
        (
            "from scipy.optimize import (\r\n minimize as m,  # best\r\n root)\r\nm(f, method='SLSQP')",
            "scipy",
            "scipy.optimize.minimize method=SLSQP",
        ),
        ("def f(:\n    import cvxpy\n    cvxpy.Problem()", "cvxpy", "cvxpy.Problem"),
        ('"""We could\nimport torch\n"""\n# import jax\nprint("import numba")\nfrom . import own', "", ""),
        ("#include <vector>\n// std::rand()\nint main() { std::sort(a, b); }", "<vector>", "std::sort"),
    ],
)
def test_libraries_and_routines_are_found_under_any_name_and_not_in_comments(code, libraries, routines):
    assert libraries_and_routines(code) == (set(libraries.split()), set(routines.split()))


def test_libraries_and_routines_agree_with_the_syntax_trees_of_real_programs():
    found = 0
    for path in (PACKAGE / "tasks" / "catalog").rglob("*.py"):
        nodes = list(ast.walk(ast.parse(code := path.read_text())))
        if "#include" in code:
            continue
        imports = [
            (node, alias) for node in nodes if isinstance(node, ast.Import | ast.ImportFrom) for alias in node.names
        ]
        names = {
            alias.asname or alias.name: ".".join(filter(None, [getattr(node, "module", None), alias.name]))
            for node, alias in imports
        }
        called = [ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call)]
        expected = {
            target + call.removeprefix(name)
            for name, target in names.items()
            for call in called
            if f"{call}.".startswith(f"{name}.") and all(map(str.isidentifier, call.split(".")))
        }
        libraries, routines = libraries_and_routines(code)
        assert libraries == {target.split(".")[0] for target in names.values()}, path
        assert {name for name in routines if "=" not in name} == expected, path
        found += len(expected)
    assert found > 100


@given(st.lists(st.sampled_from([', "system": ', ', "finish_reason": ', '"', "\\", "}", "é"])).map("".join))
def test_skipping_a_lines_texts_loses_nothing_else(text):
    reply = Reply(text, text, "stop", 1, 2)
    line = Transition(text, text, "eft", "1", text, text, reply, text, text, {}, {"finish_reason": text}).to_json()
    expected = json.loads(line) | {"system": "", "user": ""}
    expected["reply"]["content"] = ""
    del expected["reply"]["reasoning"]
    assert json.loads(_without_texts(line.encode())) == expected


@given(st.floats(-1e15, 1e15), st.sampled_from([0, 1e-14, 1e-10, 1e-3, 1, 1e9]))
def test_an_axis_holds_its_values_and_its_labels_are_true_and_differ(low, share):
    values = [low, low + share * abs(low)]
    axis = Axis.around(values)
    assert all(0 < axis.place(value) < 100 for value in values)
    assert 2 <= len({text for _, text in axis.ticks}) == len(axis.ticks) <= 6
    assert all(axis.place(float(text)) == pytest.approx(place, abs=1) for place, text in axis.ticks)


@pytest.mark.slow
def test_the_page_stays_under_10_mb_at_the_papers_size(tmp_path):
    runs = generate_all(tmp_path, attempts=100)
    run("report", f"runs=[{','.join(map(str, runs))}]", f"out={tmp_path / 'report'}")
    page = (tmp_path / "report/index.html").read_bytes()
    assert (len(page) < 10e6, page.count(b'<pre class="program">')) == (True, 4 * 22)
