"""Choosing at training time: `where=`, ordinary chats, and replies that were cut off."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from eft.data.prepared import Prepared
from eft.errors import UserError
from eft.models import chat
from eft.models.loading import load_model
from eft.models.weights import tiny_folder
from tests.helpers import ROOT, entry, lines, read, run, write_lines
from tests.test_tokens import sample, with_template
from tests.training_helpers import assert_same_weights, tiny


def stage_of(out):
    return read(out / "model/eft.json")["stages"][-1]


def test_where_trains_as_if_only_those_rows_had_been_prepared(tmp_path):
    for name, numbers in {"all": range(8), "large": range(5, 8)}.items():
        logs = write_lines(tmp_path / name / "task/evolution_trace.jsonl", [entry(n, (n + 1) / 100) for n in numbers])
        run("prepare", f"sources={logs}", f"out={tmp_path / name / 'data'}")
    run("sft", *tiny(tmp_path / "all/data", tmp_path / "chosen", "where=gain > 0.055", batch_size=8))
    run("sft", *tiny(tmp_path / "large/data", tmp_path / "prepared", batch_size=8))
    assert_same_weights(tmp_path / "chosen", tmp_path / "prepared")
    run("export", f"checkpoint={tmp_path / 'chosen/model'}", f"out={tmp_path / 'finch'}")
    assert stage_of(tmp_path / "chosen")["choices"]["where"] == "gain > 0.055"
    assert "0.055" in (tmp_path / "finch/README.md").read_text()
    with pytest.raises(UserError, match="where was"):
        run("sft", *tiny(tmp_path / "all/data", tmp_path / "chosen", "where=gain > 0.01", batch_size=8))
    with pytest.raises(UserError, match=r"no SFT sample .* matches where"):
        run("sft", *tiny(tmp_path / "all/data", tmp_path / "none", "where=gain > 1"))


def test_the_seeds_of_the_data_and_of_training_are_both_recorded(small_data, tmp_path):
    run("sft", *tiny(small_data, tmp_path, "seed=7", steps=1))
    choices = stage_of(tmp_path)["choices"]
    assert (choices["seed"], choices["training_seed"]) == (0, 7)


def chats(count):
    return [
        {
            "messages": [
                {"role": "user", "content": f"Say {n} in café."},
                {"role": "assistant", "content": f"It is {n}."},
            ]
        }
        for n in range(count)
    ]


def test_chats_are_their_share_of_the_samples_and_have_a_validation_loss(small_data, tmp_path, capsys):
    statement = (ROOT / "src/eft/tasks/catalog/hadamard/task.yaml").read_text()
    leak = {"messages": [{"role": "user", "content": statement}, {"role": "assistant", "content": "Paley."}]}
    path = write_lines(tmp_path / "chats.jsonl", [*chats(10), leak])
    mixed = [f"chat_data={path}", "chat_share=0.25", "+trainer.eval_on_start=true"]
    run("sft", *tiny(small_data, tmp_path / "out", *mixed, steps=1, batch_size=100))
    assert "1 dropped for showing a held-out task" in " ".join(capsys.readouterr().out.split())
    assert stage_of(tmp_path / "out")["samples"] == 11 + 4
    assert stage_of(tmp_path / "out")["choices"]["chat_data"] == "chats.jsonl"
    assert read(tmp_path / "out/model/eft.json")["tasks"] == ["task_a", "task_b", "task_c"]

    tokenizer = chat.load_tokenizer(tiny_folder())
    model = load_model(tiny_folder(), torch.float32)
    losses = []
    for each in chats(10):
        ids = torch.tensor([tokenizer.apply_chat_template(each["messages"], enable_thinking=False)["input_ids"]])
        labels = ids.clone()
        labels[:, : -len(tokenizer.encode(each["messages"][1]["content"] + "<|im_end|>\n"))] = -100
        losses.append(pytest.approx(model(ids, labels=labels).loss.item(), rel=1e-5))
    assert lines(tmp_path / "out/metrics.jsonl")[0]["eval_chat_loss"] in losses  # one chat of the ten is set aside

    write_lines(path, chats(11))
    with pytest.raises(UserError, match="data was"):
        run("sft", *tiny(small_data, tmp_path / "out", *mixed, steps=1, batch_size=100))


def test_chats_that_quote_a_task_which_the_data_held_out_are_dropped(tmp_path, capsys):
    template = "You are an expert programmer, and you answer with one small edit to the program."
    secret = "Stack nineteen crates of unequal weight so that no crate carries more than twice its own."
    statements = {"crates": secret, "tour": "Find a short tour.", "crates_again": secret}
    for task, statement in statements.items():
        rows = [entry(n, system=f"{template} {statement}") for n in range(4)]
        write_lines(tmp_path / "logs" / task / "evolution_trace.jsonl", rows)
    quoted = {"role": "user", "content": "Homework:\n> " + secret.upper().replace(" SO ", ",\n> SO ")}
    answer = {"role": "assistant", "content": "Heaviest first."}
    hello = {"role": "user", "content": "Hello."}
    leaks = [[quoted, answer], [hello, answer | {"reasoning_content": secret}]]
    harmless = [{"role": "system", "content": template}, hello, answer]
    path = write_lines(tmp_path / "chats.jsonl", [*chats(10), *({"messages": each} for each in [*leaks, harmless])])

    def plan(data):
        run("sft", *tiny(tmp_path / data, tmp_path / "out", f"chat_data={path}", "dry_run=true"))
        return " ".join(capsys.readouterr().out.split())

    for data, hold_out, dropped in [("all", "[]", 0), ("some", "[crates]", 2)]:
        run("prepare", f"sources={tmp_path / 'logs'}", f"hold_out={hold_out}", f"out={tmp_path / data}")
        assert f"; {dropped} dropped for showing a held-out task" in plan(data)
    (tmp_path / "some/held_out_passages.json").unlink()
    with pytest.raises(UserError, match="`eft prepare` command again"):
        plan("some")


def test_chats_train_alike_however_their_file_was_saved(small_data, tmp_path):
    windows = "".join(json.dumps(each, ensure_ascii=False) + "\r\n\r\n" for each in chats(10))
    (tmp_path / "windows.jsonl").write_bytes(windows.encode("utf-8-sig"))
    pq.write_table(pa.Table.from_pylist(chats(10)), tmp_path / "table.parquet")
    for name in ("windows.jsonl", "table.parquet"):
        run("sft", *tiny(small_data, tmp_path / f"{name}.out", f"chat_data={tmp_path / name}"))
    assert_same_weights(tmp_path / "windows.jsonl.out", tmp_path / "table.parquet.out")


@pytest.mark.parametrize(
    ("rows", "problem"),
    [
        (None, "is not a file"),
        (chats(2), "needs 2 replies"),
        ([*chats(1), {"text": "Hello."}], "line 2.*messages"),
        ([{"messages": [{"role": "user", "content": "Hello?"}]}], "no chat in which"),
    ],
)
def test_bad_chat_data_is_refused(small_data, tmp_path, rows, problem):
    if rows:
        write_lines(tmp_path / "chats.jsonl", rows)
    with pytest.raises(UserError, match=problem):
        run("sft", *tiny(small_data, tmp_path / "out", f"chat_data={tmp_path / 'chats.jsonl'}"))


def test_a_reply_that_was_cut_off_is_not_given_an_end():
    tokenizer = with_template(chat.load_tokenizer(tiny_folder()), "qwen3_5_think")
    for reasoning, answer, expected in [
        ("why", "ans", "why\n</think>\n\nans"),
        ("think", "", "think"),
        ("", "end", "end"),
    ]:
        assert chat.split_sample(tokenizer, sample(reasoning, answer) | {"outcome": "cut_off"})[1] == expected


def test_where_on_real_runs_keeps_the_rows_that_a_plain_count_finds(real_runs, tmp_path, capsys):
    run("prepare", f"sources={real_runs / 'function_minimization'}", f"out={tmp_path / 'data'}")
    rows = [row for batch in Prepared.open(tmp_path / "data").rows("kto", "train") for row in batch]
    expected = sum(not row["label"] or row["child_score"] > 1.01 * (row["parent_score"] or 0) > 0 for row in rows)
    assert 0 < expected < len(rows)
    chosen = [f"model.path={tiny_folder()}", "where=gain > 0.01 or outcome == 'reg'", "model.max_length=99999"]
    capsys.readouterr()
    run("kto", *tiny(tmp_path / "data", tmp_path / "out", *chosen, "dry_run=true"))
    assert f"{expected} kept" in capsys.readouterr().out
