"""The tasks of open-galapagos, and folders with a card."""

import asyncio
import math
import re
import shutil
import sys
from functools import partial

import h5py
import numpy as np
import pytest
import yaml

from benchmarks import catalogue
from eft.config import Limits, SearchSettings, TaskSources
from eft.errors import UserError
from eft.sandbox.client import Sandbox
from eft.search.attempt import Attempts
from eft.search.population import Population
from eft.tasks import galapagos, readiness
from eft.tasks.card import Card
from eft.tasks.held_out import held_out_by_name
from eft.tasks.installed import galapagos_folder
from eft.tasks.suites import packaged, resolve
from eft.tasks.task import Evaluation, Task
from tests.helpers import ROOT, entry, evaluate, free_port, lines, read, run, write_lines

# Found by reading the package's cards and statements. The values are our names.
HELD_OUT = {
    "circle_packing": "circle_packing_26",
    "circle_packing_with_artifacts": "circle_packing_26",
    "alphaevolve_packing_circles_sum_radii": "circle_packing_26",
    "erdos_min_overlap": "erdos_min_overlap",
    "first_autocorr_ineq": "first_autocorr_ineq",
    "alphaevolve_autocorrelation_problems": "first_autocorr_ineq",
    "second_autocorr_ineq": "second_autocorr_ineq",
    "ahc039": "ahc039",
    "frontiercs_problem_167": "ahc039",
    **{f"adrs_{name}": name for name in ("prism", "eplb", "llm_sql", "txn_scheduling")},
    **{f"frontiercs_problem_{number}": f"frontier_cs_{number}" for number in (263, 301, 302, 303, 304, 305)},
    **{f"algotune_{name}": name for name in ("affine_transform_2d", "convolve2d_full_fill", "fft_convolution")},
    **{f"algotune_{name}": name for name in ("polynomial_real", "psd_cone_projection")},
}
BY_STEP = """import runpy
def evaluate(path):
    step = runpy.run_path(path)["step"]
    return %s
"""


def card_folder(folder, result="{'combined_score': step}", program="step = 3", **fields):
    write_lines(folder / "card.yaml", [{"description": "Raise the step.", "domain": "toys"} | fields])
    (folder / "evaluator.py").write_text(BY_STEP % result)
    (folder / "initial_program.py").write_text(program)
    return folder


def names(*choices, gpu=False, **sources):
    return [task.name for task in resolve(choices, TaskSources(**sources), gpu)]


@pytest.fixture
def own_package(tmp_path, monkeypatch):
    """A folder that stands in for the package's."""
    monkeypatch.setattr(galapagos, "galapagos_folder", lambda: tmp_path / "package")
    for cached in (galapagos._names, galapagos._card):
        cached.cache_clear()
    yield tmp_path / "package"
    for cached in (galapagos._names, galapagos._card):
        cached.cache_clear()


def test_a_packaged_task_has_its_cards_statement_domain_and_limit(tmp_path):
    folder = galapagos_folder() / "squares_in_circle_3"
    fields = yaml.safe_load((folder / "card.yaml").read_text())
    moved = shutil.copytree(folder, tmp_path / "elsewhere" / folder.name)
    (task,) = resolve([f"galapagos/{folder.name}", str(moved)], TaskSources())  # one task, since they are the same
    assert (task.statement, task.domain, task.timeout) == (fields["description"].strip(), "math", 150)
    assert (task.third_party, task.timed) == (True, False)
    (as_in_format_1,) = resolve([str(moved)], TaskSources(), cards=False)
    assert as_in_format_1.statement == "system_message"  # OpenEvolve's generic one, which such a journal replays with


def test_a_cards_metric_direction_and_files_apply(tmp_path):
    metrics = [{"metric_name": "loss", "metric_direction": "minimize"}, {"metric_name": "size"}]
    result = "{'loss': step / 2, 'size': 7, 'artifacts': {'text_feedback': open('hint.txt').read()}}"
    folder = card_folder(tmp_path / "toy", result, metrics=metrics, components={"initial_program": "begin.py"})
    (folder / "begin.py").write_text("step = 8")
    (folder / "hint.txt").write_text("Lower.")
    start = evaluate(folder)
    assert (start.value, start.feedback, "artifacts" in start.metrics) == (4, {"text_feedback": "Lower."}, False)
    assert evaluate(folder, "step = 2").beats(start)
    assert evaluate(folder, metric="size", direction="maximize").value == 7


def test_a_card_as_windows_saves_it_reads_the_same(tmp_path):
    text = "description: |\n  Größe.\n  Two lines.\nlibrary: numpy\n"
    for name, content in {"clean": text, "saved": "\ufeff" + text.replace("\n", "\r\n")}.items():
        (card_folder(tmp_path / name) / "card.yaml").write_bytes(content.encode())
        card = Card.read(tmp_path / name)
        assert (card.statement, card.library) == ("Größe.\nTwo lines.", ["numpy"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "must be a mapping"),
        ("domain: math", "no description"),
        ("description: [", "card.yaml"),
        ("{description: A, metrics: [{metric_direction: up}]}", "metric_direction"),
        ("{description: A, constraint: {est_runtime_s: -1}}", "est_runtime_s"),
        ("{description: A, components: {evaluator: ../other/evaluator.py}}", "no file in that folder"),
    ],
)
def test_a_faulty_card_is_refused(text, message, tmp_path):
    card_folder(tmp_path / "other")
    (card_folder(tmp_path / "toy") / "card.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        names(str(tmp_path / "toy"))


def test_each_way_to_report_a_failure_is_invalid_with_its_reason(tmp_path):
    failures = [{"validity": 0}, {"validity": -1}, {"status": "exec_error"}, {"failure_stage": "fit"}]
    results = [{"combined_score": 0.1, "artifacts": {"text_feedback": "Why."}} | each for each in failures]
    results += [{"combined_score": 0, "artifacts": {name: "Why."}} for name in ("error", "error_message", "exception")]
    folder = card_folder(tmp_path / "toy", f"{[*results, {'combined_score': 0}]}[step]")
    (task,) = resolve([str(folder)], TaskSources())

    async def errors():
        async with Sandbox(Limits()) as sandbox:
            return [(await task.evaluate(f"step = {step}", sandbox)).error for step in range(8)]

    assert asyncio.run(errors()) == ["Why."] * 7 + [None]


def test_the_suite_is_chosen_from_by_pattern_domain_and_family():
    assert names("galapagos/*_in_circle_3") == ["octagons_in_circle_3", "squares_in_circle_3"]
    assert names("galapagos/circle_packing*") == ["circle_packing_rect"]
    assert "algotune_pagerank" in names("galapagos/domain:systems")
    assert names("galapagos/family:data_compression") == ["algotune_base64_encoding", "algotune_gzip_compression"]
    assert names("heilbronn_convex_13", "galapagos/heilbronn_convex_13")[1] == "galapagos_heilbronn_convex_13"
    for choice, message in {
        "galapagos/algotune_lass": "did you mean galapagos/algotune_lasso",
        "algotune_svd": "did you mean galapagos/algotune_svd",
        "galapagos/domain:maths": "did you mean galapagos/domain:math",
        "galapagos/../tasks/matmul": "matches no task",
        "galapagos/adrs_pr*": "only held-out tasks",
        "galapagos/ahc001": "Docker",
        "galapagos/lsr_*": "task_data.llm_srbench",
    }.items():
        with pytest.raises(UserError, match=re.escape(message)):
            names(choice)


def test_a_missing_library_is_named(own_package):
    card_folder(own_package / "has", library=["NumPy", "huggingface_hub"])
    card_folder(own_package / "lacks", library=["numpy", "no-such-library"])
    assert names("galapagos") == names("galapagos", python=sys.executable) == ["has"]
    with pytest.raises(UserError, match="for lacks, the libraries no-such-library"):
        names("galapagos/lacks")


def test_gpu_tasks_are_ready_only_on_request_and_on_a_gpu_of_their_kind(monkeypatch):
    monkeypatch.setattr(readiness, "_first_gpu", lambda: (9.0, 85.5))  # an H100
    monkeypatch.setattr(readiness, "_installed", lambda python: {"torch", "triton"})
    with pytest.raises(UserError, match=r"set sandbox\.gpu=true"):
        names("galapagos/vecadd")
    ready = set(names("galapagos/family:gpu_kernel_optimization", gpu=True))
    assert {"vecadd", "pmpp_sort", "trimul"} <= ready
    assert not ready & {"mla_decode", "amd_moe", "nvidia_nvfp4_gemm", "helion_fp8_quant", "kernelbench"}


def test_the_listing_counts_what_the_suite_holds(capsys):
    run("tasks")
    printed = capsys.readouterr().out
    ready, others, held_out = map(int, re.search(r"^all +(\d+) +(\d+) +(\d+)", printed, re.MULTILINE).groups())
    suite = names("galapagos")
    assert (ready, ready + others + held_out, held_out) == (len(suite), 945, len(HELD_OUT))
    assert ready >= 319  # without any extra
    assert re.search(r"240 +LLM-SRBench's samples", printed)


def test_no_held_out_task_is_in_the_suite_under_any_name():
    found = {each.card.name: held_out_by_name(each.name) for each in packaged("galapagos")}
    assert {name: ours for name, ours in found.items() if ours} == HELD_OUT
    assert not {name.removeprefix("galapagos_") for name in names("galapagos")} & HELD_OUT.keys()


def test_prepare_drops_the_held_out_tasks_of_the_whole_package_by_their_prompts_and_no_other(tmp_path):
    settings = SearchSettings(**yaml.safe_load((ROOT / "conf/search/paper.yaml").read_text()))
    settings = settings.model_copy(update={"choose": "greedy"})
    cards = {f"t{number}": each.card for number, each in enumerate(packaged("galapagos"))}
    for alias, card in cards.items():
        task = Task(alias, "", card.statement, card.program, "python", True, None, None, "", "", None)
        first = Population(task, Evaluation.valid(1, 1), settings, 0, Attempts(task, settings, 0)).propose(1, {})
        write_lines(tmp_path / "logs" / alias / "evolution_trace.jsonl", [entry(1, 1.0, first.user, first.system)])
    run("prepare", f"sources={tmp_path / 'logs'}", f"out={tmp_path / 'data'}")
    summary = read(tmp_path / "data/summary.json")
    assert {cards[row["task"]].name: row["matches"] for row in summary["held_out"]} == HELD_OUT
    assert len(summary["tasks"]) == len(cards) - len(HELD_OUT)


def test_symbolic_regression_reads_its_data_but_not_the_answer(tmp_path):
    inputs = np.random.default_rng(0).normal(size=(60, 3))
    samples = np.column_stack([2 * inputs[:, 0] + inputs[:, 2] ** 3, inputs])
    with h5py.File(tmp_path / "lsr_bench_data.hdf5", "w") as file:
        file["/lsr_synth/phys_osc/PO0/train"] = samples[:40]
        file["/lsr_synth/phys_osc/PO0/test"] = samples[40:]
    score = partial(evaluate, "galapagos/lsr_synth_phys_osc_po0", task_data={"llm_srbench": tmp_path})
    fit = np.linalg.lstsq(inputs[:40], samples[:40, 0])[0]
    expected = -math.log10(np.mean((inputs[40:] @ fit - samples[40:, 0]) ** 2))
    assert score(None).value == pytest.approx(expected, abs=1e-4)
    card = galapagos_folder() / "lsr_synth_phys_osc_po0/card.yaml"
    assert "Permission denied" in score(f"raise ValueError(open({str(card)!r}).read())").error


def test_a_frontier_cs_problem_has_the_packages_start_and_our_judge(tmp_path):
    problem = tmp_path / "algorithmic/problems/0"
    write_lines(problem / "config.yaml", [{"time": "2s"}])
    write_lines(problem / "testdata/1.in", [7])
    (problem / "statement.txt").write_text("Not the card's.")
    (problem / "chk.cc").write_text(
        '#include <cstdio>\nint main(int, char** paths) { return fgetc(fopen(paths[2], "r")) != 55; }'
    )
    data = {"frontier_cs": tmp_path}
    (task,) = resolve(["galapagos/frontiercs_*"], TaskSources(task_data=data))
    card = Card.read(galapagos_folder() / "frontiercs_problem_0")
    assert (task.statement, task.program.strip(), task.third_party) == (card.statement, card.program.strip(), False)
    answer = '#include <cstdio>\nint main() { puts("7"); }'
    assert evaluate("galapagos/frontiercs_problem_0", answer, task_data=data).value == 100


def test_a_collection_leaves_out_an_invalid_start_that_a_pattern_chose(own_package, tmp_path, capsys):
    card_folder(own_package / "works")
    card_folder(own_package / "zero", "{'combined_score': max(step - 3, 0)}")
    card_folder(own_package / "broken", program="step = 1 / 0")
    settings = ["scripted=true", "iterations=6", "search=short"]
    run("collect", "tasks=galapagos", *settings, f"out={tmp_path / 'all'}")
    results = read(tmp_path / "all/results.json")
    assert list(results["tasks"]) == [each["task"] for each in results["results"]] == ["works", "zero"]
    assert results["results"][1]["best"] > results["results"][1]["initial"] == 0
    assert re.search("Left out broken.*ZeroDivisionError", capsys.readouterr().err)
    for stage, tasks in [
        ("collect", "[galapagos,galapagos/broken]"),
        ("collect", "galapagos/b*"),
        ("eval", "galapagos"),
    ]:
        with pytest.raises(UserError, match="starting program of broken is invalid"):
            run(stage, f"tasks={tasks}", *settings, f"out={tmp_path / 'refused'}")


def test_the_preset_collects_edits_and_rewrites_and_its_dry_run_gives_the_cost(server, tmp_path, launched, capsys):
    command = ["experiment=collection", f"values.url={server.url}", "values.teacher=stand-in", f"out={tmp_path}"]
    command.append("values.tasks=galapagos/alphaevolve_t*_problem")
    not_served_yet = [f"values.url=http://127.0.0.1:{free_port()}/v1", "extra.collect='endpoint.retries=0'"]
    with pytest.raises(UserError, match="would fail"):
        run("pipeline", *command, *not_served_yet, "dry_run=true")
    printed = capsys.readouterr().out
    assert "200 attempts. Estimated tokens" in printed
    assert re.search(r"core-hours: 0\.\d+ .*\(2 timed\), and 15 if", printed)  # 200 × 270 s
    run("pipeline", *command, "values.iterations=4")
    journal = lines(tmp_path / "collect/alphaevolve_thomson_problem/seed-0/transitions.jsonl")
    assert ["<<<<<<< SEARCH" in row["reply"]["content"] for row in journal] == [True, False, True, False]
    assert "Thomson" in journal[0]["system"]
    assert list(read(tmp_path / "data/summary.json")["domains"]) == ["math"]


def test_the_benchmark_tells_agreement_from_a_difference(own_package, tmp_path):
    real = galapagos_folder() / "squares_in_circle_3"
    shutil.copytree(real, own_package / real.name)
    card_folder(own_package / "differs", "{'combined_score': 1 + __import__('os').path.islink(__file__)}")
    out = tmp_path / "out.jsonl"
    asyncio.run(catalogue.compare_all(resolve(["galapagos"], TaskSources()), TaskSources(), out, workers=1, gpu=False))
    verdicts = {name: found.verdict for name, found in catalogue.read_comparisons(out).items()}
    assert verdicts == {real.name: "equal", "differs": "differs"}
