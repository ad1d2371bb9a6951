import gzip
import itertools
import json
import math
import random
import shutil
import subprocess
import sys
from collections import Counter
from types import SimpleNamespace

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from openevolve.evolution_trace import EvolutionTracer

from benchmarks import finch_like
from benchmarks.held_out import recognise, restatements
from eft.data import logs
from eft.data.columns import column, lists
from eft.data.discovery import task_name
from eft.data.prepared import Prepared, stratified_order
from eft.edits import same_program
from eft.errors import UserError
from eft.tasks.held_out import Match, match_content
from tests.helpers import ROOT, contents, edit, entry, lines, read, run, write_lines

TRACE = "evolution_trace.jsonl"
LEAKED = (
    "circle_packing erdos_min_overlap first_autocorr_ineq second_autocorr_ineq ahc039 affine_transform_2d "
    "convolve2d_full_fill fft_convolution frontier_cs_167"
).split()


def prepare(out, *sources, overrides=()):
    run("prepare", f"sources=[{','.join(map(str, sources))}]", f"out={out}", *overrides)
    return read(out / "summary.json")


def rows(folder, stage="sft"):
    return pq.read_table(folder / stage).to_pylist()


def counts(summary):
    return tuple(summary["labels"][label] for label in ("imp", "nc", "reg"))


def dropped(summary):
    return {reason: count for reason, count in summary["dropped"].items() if count}


def finch_rows(task, run_id, count):
    texts = [["Improve it.", f"{task} {run_id} {n}", "Hm.", f"\n\n{edit('a', n)}", "a", str(n)] for n in range(count)]
    return [finch_like.row(task, run_id, n, each, (1, 2 - 2 * (n % 2))) for n, each in enumerate(texts)]


@pytest.mark.parametrize(
    ("folder", "expected"),
    [
        ("function_minimization/diff", (44, 2, 40)),
        ("function_minimization/rewrite", (66, 0, 34)),
        ("prime_sieve/run", (11, 29, 4)),
        ("nbody/run", (11, 29, 10)),
        ("admm_penalty/run", (40, 1, 9)),
        ("soybean_yield/run", (9, 0, 11)),
        ("my_experiment/evox", (40, 0, 10)),
    ],
)
def test_each_real_run_gives_its_published_counts(real_runs, tmp_path, folder, expected):
    summary = prepare(tmp_path, real_runs / folder, overrides=["allow_held_out=true"])
    assert counts(summary) == expected
    assert list(summary["tasks"]) == [folder.split("/")[0]]


def test_of_the_real_runs_only_the_renamed_circle_packing_is_held_out(real_runs, tmp_path):
    summary = prepare(tmp_path, real_runs)
    assert (summary["read"], counts(summary)) == (400, (221, 61, 118))
    assert summary["held_out"] == [{"task": "my_experiment", "matches": "circle_packing_26", "read": 50, "kept": 0}]
    assert summary["dropped"]["held_out_task"] == 50
    # One child of an evicted parent scored higher, though it is the very program in its prompt.
    assert [row["task"] for row in lines(tmp_path / "dropped.jsonl") if row["reason"] == "same_as_prompt"] == [
        "prime_sieve"
    ]
    sft, kto = (datasets.load_dataset(str(tmp_path), stage)["train"] for stage in ("sft", "kto"))
    assert len(sft) == sum(kto["label"]) == summary["kept_labels"]["imp"]
    assert len(kto) - len(sft) == summary["kept_labels"]["reg"]
    assert [turn["role"] for turn in sft[0]["prompt"] + sft[0]["completion"]] == ["system", "user", "assistant"]


@pytest.mark.parametrize("options", [{}, {"compress": True}, {"format": "json"}, {"format": "hdf5"}])
@pytest.mark.parametrize("include_code", [True, False])
def test_every_form_of_trace_that_openevolve_writes(tmp_path, options, include_code):
    path = tmp_path / "task" / f"log.{options.get('format', 'jsonl')}"
    tracer = EvolutionTracer(str(path), include_code=include_code, include_failures=True, **options)
    prompt = {"system": "S", "user": "# Current Program\n```python\nx = 0\n```\n\n# Task\nGo"}
    parent = SimpleNamespace(id="p", code="x = 0", metrics={"combined_score": 1.0})
    for number, (old, code, score) in enumerate(
        [("x = 0", "x = 1", 2.0), ("x = 0", "x = 2", 0.5), ("y", "x = 0", 3.0)]
    ):
        child = SimpleNamespace(id=str(number), code=code, metrics={"combined_score": score}, generation=1)
        tracer.log_trace(number, parent, child, prompt, edit(old, code))
    tracer.log_failure(9, "No valid diffs", "p", prompt=prompt, llm_response="No idea.")
    tracer.close()
    summary = prepare(tmp_path / "out", path.parent)
    assert (counts(summary), dropped(summary)) == ((1, 1, 1), {"no_child": 1})
    assert rows(tmp_path / "out")[0]["completion"][0]["content"] == edit("x = 0", "x = 1")


def test_overlap_eviction_and_migrants_count_once(tmp_path):
    def program(name, parent, score, **more):
        prompts = {"diff_user": {"system": "S", "user": name, "responses": ["r"]}, "evaluation": {"user": "grade"}}
        return {
            "id": name,
            "code": name,
            "parent_id": parent,
            "metrics": {"combined_score": score},
            "prompts": prompts,
        } | more

    first, second = (
        program("a", "root", 2),
        program("b", "gone", 1, metadata={"parent_metrics": {"combined_score": 3}}),
    )
    migrant = program("m", "a", 2, metadata={"migrant": True})
    for name, programs in {"c1": [program("root", None, 1), first], "c2": [first, second, migrant]}.items():
        for each in programs:
            write_lines(tmp_path / "task/run/checkpoints" / name / "programs" / f"{each['id']}.json", [each])
    shutil.copytree(tmp_path / "task/run", tmp_path / "task/run/copy")
    summary = prepare(tmp_path / "out", tmp_path / "task")
    assert (summary["read"], counts(summary), summary["kept"]) == (2, (1, 0, 1), 2)


def test_the_same_ids_in_two_runs_are_two_transitions_and_a_repeated_sample_is_one(tmp_path):
    write_lines(tmp_path / "a/one" / TRACE, [entry(0), entry(0, child_id="again")])
    write_lines(tmp_path / "a/two" / TRACE, [entry(0, user="Another prompt")])
    summary = prepare(tmp_path / "out", tmp_path / "a")
    assert (summary["read"], dropped(summary)) == (3, {"duplicate": 1})


def test_scaffolds_mix(tmp_path):
    (tmp_path / "guess/results").mkdir(parents=True)
    shutil.copy(ROOT / "tests/fixtures/shinka.sqlite", tmp_path / "guess/results/programs.sqlite")
    run("collect", "tasks=tammes_14", "iterations=6", f"out={tmp_path / 'ours'}")
    finch_like.write(tmp_path / "finch.parquet", finch_rows("sorting", "r", 4))
    summary = prepare(tmp_path / "out", tmp_path / "guess", tmp_path / "ours", tmp_path / "finch.parquet")
    assert summary["read"] == 7 + 6 + 4
    assert set(summary["tasks"]) == {"guess", "tammes_14", "sorting"}
    assert summary["scaffolds"]["shinka"] == {"imp": 4, "nc": 0, "reg": 2, "unscored": 0}
    thoughts = {row["completion"][0]["reasoning_content"] for row in rows(tmp_path / "out") if row["task"] == "guess"}
    assert thoughts == {f"Perhaps {guess} is closer." for guess in (2.0, 4.0, 4.5, 5.0)}
    assert [path.name for path in (tmp_path / "guess/results").iterdir()] == ["programs.sqlite"]


def test_the_finch_collection_trains_on_no_leaked_task_and_on_one_run_of_each_other(tmp_path, monkeypatch):
    tasks = [*LEAKED, "frontier_cs_16", "third_autocorr_ineq"]
    table = [row for task in tasks for row in finch_rows(task, f"{task}-a", 4) + finch_rows(task, f"{task}-b", 2)]
    assert len(table[0]) == 25
    finch_like.write(tmp_path / "hub/data/train-00000.parquet", table)
    asked = []
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda repo, **_: asked.append(repo) or tmp_path / "hub")
    monkeypatch.chdir(tmp_path)
    run("prepare", "collection=finch")
    out = tmp_path / "outputs/data/finch"
    summary = read(out / "summary.json")
    assert asked == ["minnesotanlp/Finch-Collection"]
    assert Counter(row["task"] for row in rows(out, "kto")) == {"frontier_cs_16": 4, "third_autocorr_ineq": 4}
    assert dropped(summary) == {"held_out_task": 6 * len(LEAKED), "other_run": 4}
    assert [row["task"] for row in summary["near_relatives"]] == ["third_autocorr_ineq"]
    assert rows(out)[0]["completion"][0]["reasoning_content"] == "Hm."
    assert "CC-BY-4.0" in (out / "README.md").read_text()


def test_a_held_out_run_is_caught_by_folder_or_by_one_prompt_and_renaming_does_not_hide_it(tmp_path):
    write_lines(tmp_path / "logs/Circle-Packing/gpt" / TRACE, [entry(0)])
    write_lines(tmp_path / "logs/mystery" / TRACE, [entry(1), entry(2, user="def rebalance_experts(weight)")])
    write_lines(tmp_path / "logs/sorting" / TRACE, [entry(3)])
    summary = prepare(tmp_path / "out", f"{{path:{tmp_path / 'logs'},task:mine,domain:toys}}")
    assert (dropped(summary), list(summary["tasks"]), list(summary["domains"])) == (
        {"held_out_task": 3},
        ["mine"],
        ["toys"],
    )
    summary = prepare(tmp_path / "leaky", tmp_path / "logs", overrides=["allow_held_out=true"])
    assert summary["held_out_included"] == ["circle_packing_26", "eplb"]
    assert "contains held-out tasks: circle_packing_26, eplb" in (tmp_path / "leaky/README.md").read_text()


@pytest.mark.parametrize(
    "path", ["sort", "sort/run", "sort/openevolve_output", "sort/outputs/2026-01-02_10-11/seed-3", "logs/sort/run_2"]
)
def test_a_task_is_named_by_the_nearest_folder_that_is_not_a_runs(tmp_path, path):
    assert task_name(tmp_path / path) == "sort"


_entries = st.builds(
    entry,
    st.integers(0, 12),
    st.sampled_from([1.0, 0.0, -1.0, float("nan")]),
    user=st.sampled_from([None, "The same prompt"]),
    llm_response=st.sampled_from(["An answer.", "<think>unfinished", "thought\n</think>\nAn answer."]),
)


@settings(max_examples=12)
@given(st.lists(st.lists(_entries, min_size=1, max_size=12), min_size=2, max_size=3), st.randoms(use_true_random=False))
def test_counts_add_up_and_neither_order_nor_workers_matter(tmp_path_factory, runs, shuffler):
    folder, outputs = tmp_path_factory.mktemp("property"), []
    runs.append([entry(99)])
    for workers in (1, 3):
        sources = [
            write_lines(folder / f"task_{'abcd'[n]}" / TRACE, shuffler.sample(r, len(r))) for n, r in enumerate(runs)
        ]
        out = folder / f"out-{workers}"
        summary = prepare(
            out, *shuffler.sample(sources, len(sources)), overrides=[f"workers={workers}", "max_per_task=20"]
        )
        assert summary["read"] == sum(summary["labels"].values()) == summary["kept"] + sum(summary["dropped"].values())
        assert len(lines(out / "dropped.jsonl")) == summary["read"] - summary["kept"]
        outputs.append(contents(out))
    assert outputs[0] == outputs[1]


def test_caps_validation_and_the_label_ablation(tmp_path):
    sizes = {f"task{'x' * 3 * n}": 4 + n for n in range(24)}  # all in one domain
    finch_like.write(
        tmp_path / "f.parquet", [row for task, size in sizes.items() for row in finch_rows(task, "r", size)]
    )
    caps = ["max_per_task=10", "max_per_domain=120", "sft_labels=[imp,reg]", "validation_share=0.25"]
    summary = prepare(tmp_path / "out", tmp_path / "f.parquet", overrides=caps)
    assert dropped(summary) == {"task_cap": sum(max(size - 10, 0) for size in sizes.values()), "domain_cap": 99}
    splits = datasets.load_dataset(str(tmp_path / "out"), "sft")
    train, validation = (Counter(splits[name]["task"]) for name in ("train", "validation"))
    assert (len(train), len(validation), (train + validation).total()) == (18, 6, 120)
    assert set((train + validation).values()) == {4, 5, 6}
    data = Prepared.open(tmp_path / "out")
    assert set(data.training_tasks(3, 0)) < set(data.training_tasks(9, 0)) < set(train)
    with pytest.raises(UserError, match="only 18"):
        data.training_tasks(19, 0)


@given(st.lists(st.integers(1, 30), min_size=1, max_size=5), st.integers(0, 9))
def test_every_subset_holds_the_domains_in_proportion(sizes, seed):
    domains = {f"{domain}-{n}": str(domain) for domain, size in enumerate(sizes) for n in range(size)}
    order = stratified_order(domains, seed)
    assert order == stratified_order(dict(reversed(domains.items())), seed)
    for count in range(1, len(order) + 1):
        taken = Counter(domains[task] for task in order[:count])
        assert all(abs(taken[str(d)] - count * size / len(order)) <= len(sizes) / 2 for d, size in enumerate(sizes))


def test_a_log_as_people_save_it_gives_the_same_samples(tmp_path):
    entries = [
        entry(0, user="Größe 日本語 \u2028 🙂"),
        entry(1, child_metrics={"combined_score": 2, "x": float("nan")}),
    ]
    prepare(tmp_path / "clean", write_lines(tmp_path / "a/task" / TRACE, entries))
    (messy := tmp_path / "my löggs (1)/task").mkdir(parents=True)
    text = "\r\n" + "\r\n\r\n".join(json.dumps(each, ensure_ascii=False, sort_keys=True) for each in entries)
    (messy / TRACE).write_text(text, encoding="utf-8-sig", newline="")
    (messy / "config.yaml").write_text("api_key: sk-secret")
    prepare(tmp_path / "messy", messy)
    assert rows(tmp_path / "messy") == rows(tmp_path / "clean")
    assert not any(b"sk-secret" in data for data in contents(tmp_path / "messy").values())


def test_half_an_emoji_does_not_stop_it(tmp_path):
    prepare(tmp_path / "out", write_lines(tmp_path / "task" / TRACE, [entry(0, user="cut \ud83d", parent_id="\ud83d")]))
    assert rows(tmp_path / "out")[0]["prompt"][1]["content"] == "cut ?"


@pytest.mark.parametrize("compress", [False, True])
def test_a_log_cut_off_by_a_kill_is_reported_and_the_rest_is_used(tmp_path, compress):
    path = write_lines(
        tmp_path / "task" / TRACE, [entry(n, user=random.Random(n).randbytes(400).hex()) for n in range(3)]
    )
    path.write_bytes((gzip.compress if compress else bytes)(path.read_bytes())[:-60])
    summary = prepare(tmp_path / "out", path)
    assert summary["read"] == 2
    assert "cut off" in summary["warnings"][0]


@pytest.mark.parametrize("damage", ['{"iteration": 1, "child_id', "[1, 2]", '{"child_id": "c", "prompt": 7}', "{}"])
def test_other_damage_names_its_line_and_leaves_the_previous_output_whole(tmp_path, damage):
    path = write_lines(tmp_path / "task" / TRACE, [entry(0)])
    prepare(tmp_path / "out", path)
    before = contents(tmp_path / "out")
    path.write_text(f"{json.dumps(entry(0))}\n{damage}\n{json.dumps(entry(2))}\n")
    with pytest.raises(UserError, match=f"{path}, line 2"):
        prepare(tmp_path / "out", path)
    assert contents(tmp_path / "out") == before


def test_whole_records_on_one_last_line_are_damage_and_not_a_cut(tmp_path):
    path = write_lines(tmp_path / "task" / TRACE, [entry(0)])
    path.write_text(f"{json.dumps(entry(0))}\n{json.dumps(entry(1))}\r{json.dumps(entry(2))}")
    with pytest.raises(UserError, match="line 2: not valid JSON"):
        prepare(tmp_path / "out", path)


def test_the_same_command_takes_in_a_log_that_has_grown(tmp_path):
    for count in (1, 2):
        path = write_lines(tmp_path / "task" / TRACE, [entry(n) for n in range(count)])
        assert prepare(tmp_path / "out", path)["kept"] == len(rows(tmp_path / "out")) == count


def test_a_run_without_prompts_names_the_setting(tmp_path):
    with pytest.raises(UserError, match=r"evolution_trace\.include_prompts"):
        prepare(tmp_path / "out", write_lines(tmp_path / "a" / TRACE, [entry(0, prompt=None)]))
    write_lines(tmp_path / "b/checkpoints/c/programs/x.json", [{"id": "x", "code": "", "parent_id": "p"}])
    with pytest.raises(UserError, match=r"database\.log_prompts"):
        prepare(tmp_path / "out", tmp_path / "b")


def test_an_oversized_record_is_refused(tmp_path):
    with pytest.raises(UserError, match="line 1 is larger than the limit of 16 MB"):
        prepare(tmp_path / "out", write_lines(tmp_path / "task" / TRACE, [entry(0, user="x" * logs.MAX_RECORD_BYTES)]))


def test_names_stay_text_in_the_card_and_the_terminal(tmp_path, capsys):
    finch_like.write(
        tmp_path / "f.parquet", finch_rows("a|b <img> [x](y)\x1b[2J", "r", 2) + finch_rows("prism", "r", 1)
    )
    prepare(tmp_path / "out", tmp_path / "f.parquet")
    assert r"| a\|b &lt;img&gt; \[x\](y)" in (tmp_path / "out/README.md").read_text()
    run("show", f"data={tmp_path / 'out'}", "dropped=held_out_task")
    run("show", f"data={tmp_path / 'out'}", "model=tiny-qwen3.5")
    shown = capsys.readouterr().out
    assert "r-0" in shown
    assert "\x1b" not in shown
    assert f"<think>\n⟦Hm.\n</think>\n\n{edit('a', 0)}<|im_end|>\n⟧" in shown


def test_of_several_metrics_none_is_guessed_to_be_the_objective(tmp_path):
    worse = entry(0, parent_metrics={"score": 0.5, "runtime": 2}, child_metrics={"score": 0.4, "runtime": 9})
    better = entry(1, parent_metrics={"score": 0.5, "runtime": 9}, child_metrics={"score": 0.9, "runtime": 1})
    trace = write_lines(tmp_path / "task" / TRACE, [worse, better])
    with pytest.raises(UserError, match=r"2 no_objective.*metrics are runtime, score.*metric:NAME"):
        prepare(tmp_path / "out", trace)
    with pytest.raises(UserError, match="no number named scor,"):
        prepare(tmp_path / "out", f"{{path:{trace},metric:scor,direction:maximize}}")
    for choice in ("metric:score,direction:maximize", "metric:runtime,direction:minimize"):
        prepare(tmp_path / "out", f"{{path:{trace},{choice}}}")
        assert [row["prompt"][1]["content"] for row in rows(tmp_path / "out")] == ["Attempt 1"]


def test_a_cascades_crash_is_broken_and_its_repair_is_imp(tmp_path):
    crash = {"stage1_passed": 0.0, "error": 0.0}
    late_crash = {"combined_score": 9, "stage2_passed": 0.0}
    entries = [entry(0, child_metrics=crash), entry(1, child_metrics=late_crash), entry(2, parent_metrics=crash)]
    summary = prepare(tmp_path / "out", write_lines(tmp_path / "task" / TRACE, entries))
    assert (counts(summary), dropped(summary)) == ((1, 0, 2), {"working_to_broken": 2})


@pytest.mark.parametrize(("opening", "closing"), [("<thought>", "</thought>"), ("[THINK]", "[/THINK]")])
def test_an_edit_inside_any_models_reasoning_is_not_taken_for_the_answer(tmp_path, opening, closing):
    reply = f"{opening}\n{edit('x = 0', 'x = 1')}\nNo.\n{closing}\n{edit('x = 0', 'x = 7')}"
    summary = prepare(
        tmp_path / "out", write_lines(tmp_path / "task" / TRACE, [entry(0, llm_response=reply), entry(1)])
    )
    assert dropped(summary) == {"edit_in_reasoning": 1}


def test_rows_without_a_prompt_or_a_reply_are_counted(tmp_path):
    empty = [entry(1, llm_response=""), entry(2, llm_response=None), entry(3, prompt=None), entry(4, prompt={})]
    summary = prepare(tmp_path / "out", write_lines(tmp_path / "task" / TRACE, [entry(0), *empty]))
    assert (summary["read"], dropped(summary)) == (5, {"empty_reply": 2, "no_prompt": 2})


def test_changes_within_the_noise_that_a_log_shows_give_no_samples(tmp_path):
    same = [entry(n, delta, child_code="x = 0") for n, delta in enumerate([0.01, -0.02, 0.015])]
    edits = [entry(10, 0.02), entry(11, -0.02), entry(12, 0.5), entry(13, 0.5, child_code="x = 0  # faster")]
    write_lines(tmp_path / "logs/timed" / TRACE, same + edits)
    write_lines(tmp_path / "logs/exact" / TRACE, [entry(20, 0.001)])
    summary = prepare(tmp_path / "out", tmp_path / "logs")
    assert dropped(summary) == {"within_noise": 2, "comments_only": 1}
    assert {row["prompt"][1]["content"] for row in rows(tmp_path / "out", "kto")} == {"Attempt 12", "Attempt 20"}


def test_a_restated_held_out_task_is_left_out(tmp_path):
    statements = [
        "Choose n heights f >= 0 over [-1/4, 1/4] so that 2n * max(f*f) / sum(f)^2 is as small as possible.",
        "Choose heights f >= 0 over [-1/4, 1/4] so that ‖f*f‖₂² / (‖f*f‖₁ ‖f*f‖∞) is as large as possible.",
        "平面上のサバをなるべく多く、イワシをなるべく少なく囲む多角形を求めよ。",
        "Sort the list as fast as you can.",
    ]
    for number, statement in enumerate(statements):
        write_lines(tmp_path / f"logs/task_{'abcd'[number]}" / TRACE, [entry(number, system=statement)])
    found = [row["matches"] for row in prepare(tmp_path / "out", tmp_path / "logs")["held_out"]]
    assert found == ["first_autocorr_ineq", "second_autocorr_ineq", "ahc039"]


@pytest.mark.parametrize(("count", "task"), [("288", "eplb"), ("1288", None), ("0.288", None), ("288.5", None)])
def test_a_signatures_number_is_not_found_within_a_longer_one(count, task):
    assert recognise(f"There are {count} experts.") == task


def test_a_task_is_found_by_each_of_its_phrases_wherever_they_stand():
    table = yaml.safe_load((ROOT / "src/eft/tasks/held_out.yaml").read_bytes())
    for task, fields in table["held_out"].items():
        for phrases in itertools.product(*fields["content"]):
            first, *others = (phrase.encode().upper() for phrase in phrases)
            assert match_content(b"; ".join(others), b"x" * 100 + first) == Match(task, held_out=True), phrases


@pytest.mark.parametrize(
    ("kind", "arrow_type", "values"),
    [
        (str, pa.string(), ["", "→ b"]),
        (int, pa.int64(), [0, -(2**62)]),
        (float, pa.float64(), [0.0, 3, -math.inf]),
        (bool, pa.bool_(), [False, True]),
    ],
)
def test_columns_are_what_pyarrow_would_build(kind, arrow_type, values):
    values = [*values, None] * 5
    built = lists(column(values, kind), [2, 0, len(values) - 2])
    built.validate(full=True)
    assert built.equals(pa.array([values[:2], [], values[2:]], pa.list_(arrow_type)))


def test_no_worker_imports_pandas(tmp_path):
    trace = write_lines(tmp_path / "task" / TRACE, [entry(0)])
    command = [sys.executable, "-X", "importtime", "-m", "eft", "prepare", f"sources={trace}", f"out={tmp_path}/out"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "pyarrow" in imports
    assert "pandas.core" not in imports


def test_the_restatements_that_the_signatures_were_written_from_are_told_from_their_neighbours():
    wrong = [text for _, task, text, _ in restatements("dev") if bool(recognise(text)) != bool(task)]
    assert wrong == []


@pytest.mark.parametrize(
    ("before", "after", "same"),
    [
        ("x = 1\ny = 2", "# Faster\nx = 1  # one\n\ny = 2", True),
        ("x = 1  # one\ny = 2", "x = 1  # a unit\ny = 2  ", True),
        ("x = 1", "x = 12", False),
        ("x = a // 2", "x = a // 3", False),
        ("x = '#a'", "x = '#b'", False),
        ("x = 1\ny = 2", "y = 2\nx = 1", False),
        ("int main() {\n  go();\n}", "// Faster\nint main() {\n  go(); // now\n}", True),
        ("#include <a>\nint main() {}", "#include <b>\nint main() {}", False),
    ],
)
def test_only_comments_and_layout_leave_a_program_the_same(before, after, same):
    assert same_program(before, after) is same
