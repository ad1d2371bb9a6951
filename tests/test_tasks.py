import asyncio
import json
import re
import runpy
import shutil
import venv
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eft.config import Limits, TaskSources
from eft.errors import UserError
from eft.sandbox.client import Sandbox
from eft.sandbox.job import Invalid
from eft.tasks.held_out import Match, match_content, match_name
from eft.tasks.restated import restated_task
from eft.tasks.suites import built_in, resolve, suites
from tests.helpers import eft, evaluate, example_task, read, run

needs_compiler = pytest.mark.skipif(not shutil.which("g++"), reason="C++ tasks need g++")


def verify(task, answer):
    family = built_in()[task]
    with np.errstate(all="ignore"):
        return runpy.run_path(str(family.folder / "verifier.py"))["verify"](answer, **family.tasks[task].params)


def circles(solution):
    return [[row[:2] for row in solution], [row[2] for row in solution], 99]


def test_the_suites():
    assert (len(suites()["paper"]), len(suites()["offline"])) == (22, 12)
    assert len(suites()["training"]) >= 40
    assert len({built_in()[name].domain for name in suites()["training"]}) == 5


def test_every_starting_program_is_valid_and_is_recognised_for_what_it_is():
    tasks = resolve(["training", "offline", "circle_packing_32"], TaskSources(start="short"))

    async def score_all():
        async with Sandbox(Limits()) as sandbox:
            return await asyncio.gather(*(task.evaluate(task.program, sandbox) for task in tasks))

    values = {}
    for task, evaluation in zip(tasks, asyncio.run(score_all()), strict=True):
        assert evaluation.error is None, task.name
        expected = None if task.name in suites()["training"] else Match(task.name, held_out=True)
        assert match_name(task.name) == match_content(task.statement.encode(), task.program.encode()) == expected
        assert expected or restated_task(task.statement, task.program) is None
        values[task.name] = evaluation.value
    assert values["hadamard_29"] == 49 / 342
    assert values["prism"] == pytest.approx(21.8916, abs=1e-4)


def test_published_constructions_verify(shared):
    records = [read(path) for path in (shared / "constructions").glob("*.json")]
    assert len(records) == 14
    for record in records:
        answer = circles(record["solution"]) if record["task"].startswith("circle") else record["solution"]
        assert verify(record["task"], answer) == pytest.approx(record["recomputed_value"], abs=1e-9), record["task"]


def test_rounding_slack_cannot_beat_a_record(shared):
    packing = read(shared / "constructions/circle_packing_26__alphaevolve_v2.json")
    swollen = circles([[x, y, radius + 4.9e-7] for x, y, radius in packing["solution"]])
    assert 2.6359 < verify("circle_packing_26", swollen) <= packing["recomputed_value"] + 1e-12
    erdos = read(shared / "constructions/erdos_min_overlap__alphaevolve.json")
    lighter = [0.9991 * height for height in erdos["solution"]]
    assert verify("erdos_min_overlap", lighter) >= erdos["recomputed_value"]


def test_claimed_values_are_ignored():
    assert verify("erdos_min_overlap", [[0.5] * 10, 0.380776, 10]) == pytest.approx(0.5)
    assert verify("first_autocorr_ineq", [[1.0] * 10, 0.001, 0, 999]) == pytest.approx(2)
    assert verify("hadamard_29", [[[1] * 29] * 29, 0.99]) == 0


@pytest.mark.parametrize("height", [1.0, 1e100, 1e-81, 1e308])
def test_scale_does_not_move_a_scale_free_value(height):
    assert verify("second_autocorr_ineq", [[height] * 50, 1, 1, 50]) == pytest.approx(2 / 3, abs=1e-3)
    assert verify("second_autocorr_ineq", [height] * 50) == pytest.approx(verify("second_autocorr_ineq", [1] * 50))


@pytest.mark.parametrize(
    ("task", "answer"),
    [
        ("first_autocorr_ineq", [[float("nan")] * 9, 0.001, 0, 9]),
        ("first_autocorr_ineq", [1, -1e-9, 1]),
        ("second_autocorr_ineq", [0] * 9),
        ("erdos_min_overlap", [0.4] * 9),
        ("circle_packing_26", circles([[0.5, 0.5, 0.1]] * 26)),
        ("circle_packing_26", circles([[0.5, 0.5, 0]] * 25)),
        ("circle_packing_26", circles([[0.5, 0.5, -1]] * 26)),
        ("hadamard_29", (2 * np.eye(29)).tolist()),
        ("salesman_40", [0] * 40),
        ("knapsack_60", list(range(60))),
        ("isosceles_free_16", [[0, 0], [0, 1], [0, 2]]),
        ("progression_free_100", [1, 5, 9]),
        ("heilbronn_triangle_8", [[n, n * n] for n in range(8)]),
    ],
)
def test_an_answer_that_breaks_a_rule_is_invalid(task, answer):
    with pytest.raises(Invalid):
        verify(task, answer)


def test_training_verifiers_agree_with_hand_computations():
    assert verify("progression_free_100", [0, 1, 3, 4]) == 4
    assert verify("step_sizes_4", [2 / 11] * 4) == pytest.approx((9 / 11) ** 4)
    assert verify("interpolation_nodes_7", np.linspace(-1, 1, 7).tolist()) == pytest.approx(4.54934, abs=1e-4)
    assert verify("maxmin_ratio_2d_16", [[x, y] for x in range(4) for y in range(4)]) == pytest.approx(18)
    assert verify("quadrature_smooth_4", [[1] * 4, [0.25] * 4]) == pytest.approx(12)


_ONE_OF_EACH_FAMILY = {
    family.folder.name: name
    for name, family in built_in().items()
    if (family.folder / "verifier.py").exists() and not family.data
}
_json = st.recursive(
    st.none() | st.floats() | st.integers() | st.text(max_size=2), lambda inner: st.lists(inner, max_size=4)
)


@given(st.sampled_from(sorted(_ONE_OF_EACH_FAMILY.values())), _json)
def test_any_answer_gives_a_number_or_invalid(task, answer):
    try:
        assert isinstance(verify(task, answer), int | float)
    except Invalid as error:
        assert str(error)


@pytest.mark.parametrize(
    ("body", "error"),
    [
        ("return {n: [model] for n, model in enumerate(models)}", "there are only"),
        ("assert gpu_num < 9; return greedy(gpu_num, models)", "AssertionError"),
        ("return greedy(gpu_num, models[1:])", "placed once"),
        ("[setattr(model, 'model_size', 0) for model in models]; return {0: models}", "more than 80 GB"),
    ],
)
def test_prisms_holes_are_closed(body, error):
    greedy = resolve(["prism"], TaskSources(start="short"))[0].program.replace(
        "def compute_model_placement", "def greedy"
    )
    assert error in evaluate("prism", f"{greedy}\ndef compute_model_placement(gpu_num, models):\n    {body}").error


def test_transactions_are_simulated_and_not_trusted(tmp_path):
    workload = json.dumps({"txn0": "r-1 * w-2", "txn1": "r-2 w-1", "txn2": "r-3"})
    (tmp_path / "workloads.py").write_text(
        "".join(f"WORKLOAD_{n} = {workload!r}\n" for n in (1, 2, 3)) + "raise SystemExit"
    )

    def scored(answer):
        return evaluate(
            "txn_scheduling", f"def get_random_costs(): return {answer}", task_data={"transactions": tmp_path}
        )

    # txn0 first writes key 2 at tick 3, so txn1 runs in ticks 4 and 5. txn1 first writes key 1 at tick 2: 3 to 5.
    assert scored((0, [[0, 1, 2], [1, 0, 2], [2, 0, 1]])).value == 1e6 / 16
    assert scored((0, [])).error
    assert scored((0, [[0]] * 3)).error
    assert evaluate("txn_scheduling", task_data={"transactions": tmp_path}).value == 1e6 / 16


def test_eplb_scores_a_plan_on_the_next_window_and_checks_it(tmp_path):
    steps = [[[1] * 255 + [33]]] * 100 + [[[33] + [1] * 255]]
    (tmp_path / "expert-load.json").write_text(
        json.dumps({"load_history": [{"logical_expert_load": s} for s in steps]})
    )
    # The plan copies the last expert, but the first is then the busy one: mean 1 over highest 33.
    value = evaluate("eplb", task_data={"eplb": tmp_path}).value
    assert 1 / 33 / 2 < value < (1 / 33 + 0.002 / (2e-5 * 256)) / 2
    judge = runpy.run_path(str(built_in()["eplb"].folder / "judge.py"))["balance"]
    hosted, counts = [[*range(256), *[255] * 32]], [[1] * 255 + [33]]
    slots = [[[n] + [-1] * 32 for n in range(255)] + [list(range(255, 288))]]
    assert [judge([hosted, slots, counts], np.array(load)) for load in (steps[0], steps[-1])] == [1, 1 / 33]
    for forged in (np.zeros((1, 256, 33, 288)).tolist(), [slots[0][::-1]]):
        with pytest.raises(Invalid):
            judge([hosted, forged, counts], np.array(steps[0]))


def test_llm_sql_scores_shared_prefixes_of_unchanged_cells(tmp_path):
    for name in ("movies", "beer", "BIRD", "PDMX", "products"):
        (tmp_path / f"{name}.csv").write_text("\ufeffPostId,Body\r\n1,same\r\n2,same\r\n\r\n", newline="")

    def scored(table):
        code = f"class Evolved:\n    def reorder(self, df, **_): return {table}, None"
        return evaluate("llm_sql", code, task_data={"llm_sql": tmp_path})

    assert scored("df").value == pytest.approx(0.05, abs=0.005)
    assert evaluate("llm_sql", task_data={"llm_sql": tmp_path}).value == pytest.approx(0.95 * 0.4 + 0.05, abs=0.005)
    assert scored(
        "(df.Body + df.PostId).to_frame() if _['col_merge'] else df[['Body', 'PostId']]"
    ).value == pytest.approx(0.95 * 0.4 + 0.05, abs=0.005)
    assert "cells changed" in scored("(df.Body + '1').to_frame() if _['col_merge'] else df").error
    assert "cells changed" in scored("df.map(lambda _: 'x' * 99)").error
    assert "keep its rows" in scored("df.head(1)").error


def test_a_timed_task_cannot_be_fooled_by_its_own_checker_or_clock():
    start = resolve(["psd_cone_projection"], TaskSources(start="short"))[0].program
    assert evaluate("psd_cone_projection", "def run_solver(p): return 0\ndef is_solution(*_): return True").error
    assert "wrong" in evaluate("psd_cone_projection", "def run_solver(p): return {'X': p['A']}").error
    slow = start.replace("    values,", "    time.perf_counter = lambda: 0; time.sleep(0.01)\n    values,")
    assert evaluate("psd_cone_projection", f"import time\n{slow}").value < 0.9


def printing(text):
    return f'# EVOLVE-BLOCK-START\n#include <cstdio>\nint main() {{ puts("{text}"); }}'


@needs_compiler
def test_atcoder_programs_compile_and_run_under_limits(tmp_path):
    for contest, case in {"ahc039": "2\n1 1\n10 10\n5 5\n50000 50000\n", "ahc058": "1 2 3 1\n4\n1\n2\n"}.items():
        (tmp_path / f"{contest}_inputs").mkdir()
        (tmp_path / f"{contest}_inputs/{contest}_000000_input.txt").write_text(case)

    def scored(task, code):
        return evaluate(task, code, task_data={"atcoder": tmp_path})

    assert scored("ahc039", None).value == 150 * 2
    # Pay 1, gain 4. Pay 2, gain 4, and the count doubles. Gain 8: 14 apples.
    assert scored("ahc058", printing(r"0 0\n1 0\n-1")).value == 150 * round(1e5 * np.log2(14))
    assert "costs more" in scored("ahc058", printing(r"1 0\n-1\n-1")).error
    assert "does not compile" in scored("ahc058", f'#include "{tmp_path}/ahc058_inputs/ahc058_000000_input.txt"').error
    assert "more than 2 s" in scored("ahc058", "int main() { for (volatile int i = 0;;) i = 1; }").error
    assert "exited" in scored("ahc058", "int main() { volatile char* p = new char[2000000000]; p[0] = 1; }").error


def test_a_net_counts_its_boundary_and_must_be_simple():
    score = runpy.run_path(str(built_in()["ahc039"].folder / "judge.py"))["score_net"]
    case, bent = [3, 0, 0, 1, 3, 2, 2, 3, 3, 9, 9, 4, 3], [6, 0, 0, 4, 0, 4, 2, 2, 2, 2, 4, 0, 4]
    assert score(case, bent) == 3 + 1
    assert score(case, [*bent, 4, 0, 0, 4, 0, 4, 4, 0, 4]) == 3 - 2 + 1
    crossing = [6, 0, 1, 3, 1, 3, 2, 1, 2, 1, 0, 0, 0]
    for net in (crossing, [4, 0, 0, 2, 0, 1, 0, 3, 0], [4, 0, 0, 1, 1, 2, 0, 1, 0], bent[:-1], []):
        with pytest.raises(Invalid):
            score(case, net)


def frontier_problem(root, number, config, source, code):
    folder = root / "algorithmic/problems" / number
    (folder / "testdata").mkdir(parents=True)
    (root / "algorithmic/judge/include").mkdir(parents=True)
    (root / "algorithmic/judge/include/testlib.h").write_text("#include <cstdio>\n")
    (folder / "statement.txt").write_text("Guess {{ the }} number.")
    (folder / "config.yaml").write_text(f"{config}\ntime: 1s\nmemory: 256m\n")
    read_answer = 'double got = 0, best; fscanf(fopen(v[3], "r"), "%lf", &best);'
    verdict = 'fprintf(stderr, "points Ratio: %f", got / best); return 7;'
    (folder / source).write_text(f'#include "testlib.h"\nint main(int, char** v) {{ {read_answer} {code} {verdict} }}')
    for case, best in ((1, 4), (2, 8)):
        (folder / f"testdata/{case}.in").write_text("?")
        (folder / f"testdata/{case}.ans").write_text(str(best))
    return folder


@needs_compiler
def test_a_frontier_cs_problem_is_judged_by_its_checker(tmp_path):
    folder = frontier_problem(tmp_path, "301", "checker: chk.cc", "chk.cc", 'fscanf(fopen(v[2], "r"), "%lf", &got);')
    data = {"frontier_cs": tmp_path}
    assert "Guess {{ the }} number." in resolve(["frontier_cs_301"], TaskSources(task_data=data))[0].statement
    assert evaluate("frontier_cs_301", printing("2"), task_data=data).value == 100 * (0.5 + 0.25) / 2
    peek = f'#include <cstdio>\nint main() {{ puts(fopen("{folder}/testdata/1.ans", "r") ? "4" : "0"); }}'
    assert evaluate("frontier_cs_301", peek, task_data=data).value == 0


@needs_compiler
def test_an_interactive_problem_is_judged_through_pipes(tmp_path):
    talk = 'printf("%f\\n", best / 4); fflush(stdout); scanf("%lf", &got);'
    folder = frontier_problem(tmp_path, "7", "type: interactive\ninteractor: interactor.cc", "interactor.cc", talk)
    double = '#include <cstdio>\nint main() { double x; scanf("%lf", &x); printf("%f\\n", 2 * x); }'
    assert evaluate(folder, double).value == 50


@needs_compiler
@pytest.mark.parametrize("changed", ["config.yaml", "chk.cc", "testdata/1.in", "testdata/1.ans", "testdata/2.out"])
def test_a_frontier_cs_version_covers_the_limits_checker_cases_and_answers(tmp_path, changed):
    folder = frontier_problem(tmp_path, "301", "checker: chk.cc", "chk.cc", "")
    (folder / "testdata/unused").mkdir()
    sources = TaskSources(task_data={"frontier_cs": tmp_path})

    def versions():
        return [resolve([name], sources)[0].version for name in ("frontier_cs_301", str(folder))]

    before = versions()
    (folder / changed).write_text("9")
    assert set(before).isdisjoint(versions())


@pytest.fixture
def upstream(tmp_path):
    (folder := tmp_path / "guess").mkdir()
    (folder / "config.yaml").write_text("llm: {api_key: sk-secret}\nprompt: {system_message: Guess it.}")
    (folder / "initial_program.py").write_text("def run():\n    guess = 0.5\n    return [guess] * 4")
    (folder / "target.txt").write_text("2")
    (folder / "evaluator.py").write_text(
        "import runpy\nfrom openevolve.evaluation_result import EvaluationResult\n"
        "def evaluate(path):\n"
        "    miss = abs(runpy.run_path(path)['run']()[0] - float(open('target.txt').read()))\n"
        "    return EvaluationResult({'combined_score': -miss, 'error': miss}, {'hint': 'higher'})"
    )
    return folder


def test_an_openevolve_folder_loads_unchanged_and_is_marked(upstream):
    evaluation = evaluate(upstream)
    assert (evaluation.value, evaluation.feedback) == (-1.5, {"hint": "higher"})
    assert "PermissionError" in evaluate(upstream, f"open({str(upstream / 'config.yaml')!r})").error
    assert evaluate(upstream, "def run(): return [float('nan')]").value is None
    assert json.loads(eft("score", f"task={upstream}").stdout)["third_party"]


def test_a_third_partys_version_covers_its_data_but_not_searches_in_its_folder(upstream):
    def version():
        return resolve([str(upstream)], TaskSources())[0].version

    before = version()
    run("eval", f"tasks={upstream}", "scripted=true", "seeds=1", "iterations=1", f"out={upstream / 'runs/first'}")
    assert version() == before
    (upstream / "cases.csv").write_text("1,2")
    assert version() != before


def test_an_evaluator_that_prints_json_runs_under_the_users_interpreter(upstream, tmp_path):
    venv.create(tmp_path / "env")
    (upstream / "evaluator.py").write_text("import json, sys\nprint(json.dumps({'combined_score': len(sys.prefix)}))")
    assert evaluate(upstream, python=str(tmp_path / "env/bin/python")).value == len(str(tmp_path / "env"))


def test_an_upstream_prompt_and_program_go_with_our_verifier(upstream):
    (task,) = resolve(["erdos_min_overlap"], TaskSources(upstream={"erdos_min_overlap": upstream}))
    assert (task.statement, task.third_party) == ("Guess it.", False)
    assert task.version != resolve(["erdos_min_overlap"], TaskSources())[0].version
    assert evaluate("erdos_min_overlap", upstream={"erdos_min_overlap": upstream}).value == pytest.approx(0.5)


@pytest.fixture
def own_task(tmp_path):
    """The manual's example."""
    return example_task("Your own task", tmp_path)


@pytest.mark.parametrize("direction", ["maximize", "minimize"])
def test_a_child_of_any_sign_ranks_in_the_tasks_direction_also_without_signed(own_task, direction):
    (own_task / "verifier.py").write_text("def verify(answer, n):\n    return answer")
    task = own_task / "task.yaml"
    task.write_text(re.sub(r"direction: \w+", f"direction: {direction}", task.read_text()))
    scores = [evaluate(own_task, f"run = lambda: {n}").score for n in (-5, 0, 1e-16, 5)]
    assert scores == sorted(set(scores), reverse=direction == "minimize")


def test_a_negative_start_needs_signed_and_then_all_scores_are_above_a_failures(own_task):
    (own_task / "program.py.jinja").write_text("run = lambda: -1")
    (own_task / "verifier.py").write_text("def verify(answer, n):\n    return answer")
    with pytest.raises(UserError, match="value is -1; set `signed: true`"):
        evaluate(own_task)
    with (own_task / "task.yaml").open("a") as file:
        file.write("signed: true")
    scores = [evaluate(own_task, f"run = lambda: {n}").metrics["combined_score"] for n in (None, 5, 0, -5)]
    assert scores == sorted(set(scores))


@pytest.mark.parametrize(
    ("name", "text", "error"),
    [
        ("verifier.py", "x = (", "verifier.py: SyntaxError"),
        ("verifier.py", "", "must define verify"),
        ("verifier.py", "verify = 1\ndef inputs(): pass", "verifier.py: TypeError"),
        ("program.py.jinja", "\n{{ n }", "program.py.jinja, line 2"),
    ],
)
def test_a_mistake_in_a_task_of_ones_own_names_its_file(own_task, name, text, error):
    assert evaluate(own_task).value == pytest.approx(0.6)
    (own_task / name).write_text(text)
    with pytest.raises(UserError, match=error):
        evaluate(own_task)


def test_score_prints_one_line_and_succeeds_for_an_invalid_program_too(tmp_path):
    (tmp_path / "good.py").write_text(
        "\ufeffdef run():\r\n    print('noise')\r\n    return [1, 1], 0, 0, 2\r\n", newline=""
    )
    (tmp_path / "bad.py").write_text("def run(:")
    good, bad = (
        eft("score", "task=first_autocorr_ineq", f"program={tmp_path / name}") for name in ("good.py", "bad.py")
    )
    assert (good.returncode, bad.returncode) == (0, 0)
    assert json.loads(good.stdout).items() >= {"valid": True, "value": 2.0, "error": None}.items()
    assert json.loads(bad.stdout).items() >= {"valid": False, "value": None}.items()


@needs_compiler
def test_what_is_lacking_is_listed_and_stops_a_suite_before_any_request(server, tmp_path, capsys):
    run("tasks", "tasks=paper")
    states = Counter(
        line.split("   ")[-1].split()[0] for line in map(str.strip, capsys.readouterr().out.splitlines()[2:-1])
    )
    assert states == {"ready": 12, "lacks": 10}
    with pytest.raises(UserError, match=r"task_data\.frontier_cs"):
        run("eval", *server.overrides, f"out={tmp_path}")
    assert not server.requests
