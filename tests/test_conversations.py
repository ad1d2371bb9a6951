"""Searching in conversations, and training on their turns."""

import json
from itertools import pairwise

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from eft.data.prepared import Prepared
from eft.errors import UserError
from eft.models import chat
from eft.models.loading import load_model
from eft.models.weights import tiny_folder
from eft.records import Transition
from eft.training import schedule
from eft.training.samples import load_samples
from tests.helpers import edit, lines, own_task, read, run, two_ranks
from tests.stand_in import Raw, is_trivial, mutate, prompt_of
from tests.test_tokens import with_template
from tests.training_helpers import SGD, assert_same_weights, steps_of, tiny, weights

PROGRAM = "def run():\n    up = 1.5\n    down = 2.5\n    return up / down"


def converse(folder, *overrides, iterations=12, out="out"):
    """The journal of a search in which raising `up` or lowering `down` is always better."""
    task = own_task(folder / "ratio", PROGRAM)
    terms = ["search=conversation", "seeds=1", f"iterations={iterations}", f"out={folder / out}"]
    run("eval", f"tasks={task}", *terms, *overrides)
    return lines(folder / out / "ratio/seed-0/transitions.jsonl")


def score(row, whose):
    return row[f"{whose}_metrics"]["combined_score"]


def test_a_server_gets_the_program_once_and_then_each_result(tmp_path, server):
    answers = [
        edit("    up = 1.5", "    up = 3.0"),
        edit("    up = 3.0", "    up = 1.0"),
        "No.",
        edit("    up = 3.0", "    up = x"),
    ]
    server.answer = lambda body: {"content": answers[len(body["messages"]) // 2 - 1], "reasoning_content": "Hm."}
    answers.append(edit("    down = 2.5", "    down = 1.0"))
    rows = converse(tmp_path, *server.overrides, iterations=5)
    last = [body for body in server.requests if not is_trivial(body)][-1]["messages"]
    assert last == Transition.from_dict(rows[-1]).messages
    assert prompt_of({"messages": last}).count("def run") == 1
    assert "Hm." not in json.dumps(last)
    assert [message["content"] for message in last[2::2]] == answers[:4]
    better, worse, no_edit, crash = (message["content"].split("\n")[1:-1] for message in last[3::2])
    assert (better, worse) == (["Better. Kept.", "Fitness: 1.2"], ["Worse. Undone.", "Fitness: 0.4"])
    assert no_edit == ["Failed. Undone.", "error: no SEARCH/REPLACE block in the reply"]
    assert crash[0] == "Failed. Undone."
    assert "NameError" in "".join(crash)
    assert score(rows[-1], "child") == 3


def test_a_short_result_repeats_the_edited_lines_and_says_which_value_won(tmp_path, server):
    answers = [
        edit("    up = 1.5", "    up = 3.0"),
        edit("    down = 2.5", "    down = 4.0"),
        "No.",
        edit("    up = 3.0", "    up = 0.5"),
        edit("    up = 3.0\n    down = 2.5", "    down = 2.5\n    up = 6.0"),
        edit("    return up / down", "    return down / up"),
        "No.",
    ]
    server.answer = lambda body: {"content": answers[len(body["messages"]) // 2 - 1]}
    rows = converse(tmp_path, *server.overrides, "search.templates=short", iterations=7)
    up = "    up = 3.0 # larger won"
    down = "    down = 2.5 # smaller won"
    assert [row["user"].split("\n") for row in rows[1:]] == [
        ["Better. Kept.", up],
        ["Worse. Undone.", up, down],
        ["Failed. Undone.", "error: no SEARCH/REPLACE block in the reply", up, down],
        ["Worse. Undone.", down, up],
        ["Better. Kept.", down],
        ["Worse. Undone.", down, "    return up / down"],
    ]


@pytest.mark.parametrize("mode", ["diff", "mixed"])
def test_a_new_conversation_opens_on_the_best_program(tmp_path, mode):
    rows = converse(tmp_path, "scripted=true", "search.turns=4", f"search.mode={mode}")
    assert [len(row["history"]) for row in rows] == [0, 1, 2, 3] * 3
    assert [row["conversation"] for row in rows] == ["1"] * 4 + ["5"] * 4 + ["9"] * 4
    assert ["SEARCH" in row["reply"]["content"] for row in rows[::4]] == [True, mode == "diff", True]
    for row, following in pairwise(rows):
        assert score(following, "parent") == max(score(row, "parent"), score(row, "child"))
    assert rows[8]["parent_code"] in rows[8]["user"]
    assert rows[8]["parent_code"] != PROGRAM


def test_conversations_side_by_side_resume_from_any_attempt(tmp_path, server):
    terms = [*server.overrides, "search.turns=3", "search.at_once=2"]
    whole = converse(tmp_path, *terms, out="whole")
    assert [row["conversation"] for row in whole] == ["1", "2"] * 3 + ["7", "8"] * 3
    for stop in (3, 7):
        server.requests.clear()
        server.answer = lambda body, stop=stop: mutate(body) if len(server.requests) <= stop else 401
        with pytest.raises(UserError):
            converse(tmp_path, *terms, out=f"cut-{stop}")
        server.answer = mutate
        assert converse(tmp_path, *terms, out=f"cut-{stop}") == whole


def test_a_conversation_ends_before_the_context_fills(tmp_path, server):
    context = 420
    server.pages["/v1/models"] = {"data": [{"id": "stand-in", "max_model_len": context}]}
    rows = converse(tmp_path, *server.overrides, "search.turns=50", "max_new_tokens=40", iterations=20)
    assert 2 <= len({row["conversation"] for row in rows}) <= 7
    assert max(row["reply"]["prompt_tokens"] for row in rows) + 40 <= context


def test_a_context_of_unknown_size_costs_one_attempt(tmp_path, server):
    too_long = Raw({"error": {"message": "the prompt exceeds the context"}}, 400)
    server.answer = lambda body: too_long if len(body["messages"]) > 6 else mutate(body)
    rows = converse(tmp_path, *server.overrides, iterations=8)
    assert [len(row["history"]) for row in rows] == [0, 1, 2, 3] * 2


def test_the_rule_teacher_repeats_what_helped_and_reverses_what_hurt(tmp_path):
    rows = converse(tmp_path, "scripted=rule", "search.turns=5", iterations=40)
    # Here the right way always helps, so only a conversation's first turn can go wrong.
    assert {row["iteration"] % 5 for row in rows if score(row, "child") < score(row, "parent")} == {1}
    assert read(tmp_path / "out/results.json")["model"]["name"] == "rule-following mutator"


@pytest.mark.parametrize("setting", ["search.choose=puct", "search.templates=openevolve"])
def test_what_a_conversation_cannot_do_is_refused(tmp_path, setting):
    with pytest.raises(UserError, match=setting.partition("=")[0]):
        converse(tmp_path, "scripted=true", setting)


@pytest.fixture(scope="module")
def conversations(tmp_path_factory):
    """Three conversations of four turns, and their prepared data."""
    folder = tmp_path_factory.mktemp("conversations")
    rows = converse(folder, "scripted=true", "search.turns=4")
    run("prepare", f"sources={folder / 'out'}", f"out={folder / 'data'}")
    return rows, folder / "data"


@pytest.mark.parametrize("template", ["qwen3_5_think", "qwen3_5_nothink", "qwen3", "smollm2"])
@pytest.mark.parametrize("thinks", [False, True])
def test_each_turn_is_trained_on_the_text_that_a_server_builds(tmp_path, server, template, thinks):
    server.answer = lambda body: mutate(body) | {"reasoning_content": "Let me see." * thinks}
    converse(tmp_path, *server.overrides, "search.turns=4", iterations=4)
    run("prepare", f"sources={tmp_path / 'out'}", "sft_labels=[imp,reg]", f"out={tmp_path / 'data'}")
    tokenizer = with_template(chat.load_tokenizer(tiny_folder()), template)
    samples = load_samples(Prepared.open(tmp_path / "data"), "sft", "train", tokenizer, 10_000)
    chains = samples.chains_of_rows(samples.rows)
    trained_on = [
        samples.tokens(chain[0])[: samples.prompt_length(turn)].tolist() for chain in chains for turn in chain
    ]
    served = [
        tokenizer.apply_chat_template(body["messages"], add_generation_prompt=True, enable_thinking=thinks)["input_ids"]
        for body in server.requests
        if not is_trivial(body)
    ]
    assert sorted(trained_on, key=len) == served
    # Qwen's templates write a past turn without its reasoning, and Qwen3's without its empty think block too.
    shared = template == "smollm2" or (template != "qwen3" and not thinks)
    assert len(chains) == (1 if shared else 4)


def test_the_loss_of_a_conversation_is_the_sum_over_its_turns_trained_one_by_one(conversations, tmp_path):
    rows, data = conversations
    improving = [Transition.from_dict(row) for row in rows if score(row, "child") > score(row, "parent")]
    assert 3 < len(improving) < len(rows)
    tokenizer = chat.load_tokenizer(tiny_folder())
    model = load_model(tiny_folder(), torch.float32)
    loss = reply_tokens = all_tokens = 0
    for turn in improving:
        prompt = tokenizer.apply_chat_template(turn.messages, add_generation_prompt=True, enable_thinking=False)
        reply = tokenizer.encode(turn.reply.content + "<|im_end|>\n")
        ids = torch.tensor(prompt["input_ids"] + reply)
        logits = model(ids[None]).logits[0, -len(reply) - 1 : -1]
        loss += torch.nn.functional.cross_entropy(logits, ids[-len(reply) :], reduction="sum")
        reply_tokens += len(reply)
        all_tokens += len(ids)
    (loss / reply_tokens).backward()

    run("sft", *tiny(data, tmp_path, *SGD, "trainer.learning_rate=0.1", steps=1, batch_size=100))
    (step,) = steps_of(tmp_path)
    assert step["loss"] == pytest.approx(loss.item() / reply_tokens, rel=1e-5)
    assert step["tokens"] < 0.7 * all_tokens
    trained = weights(tmp_path / "model")
    for name, parameter in model.named_parameters():
        torch.testing.assert_close(trained[name], parameter.detach() - 0.1 * parameter.grad, atol=1e-5, rtol=0)


@pytest.mark.long
def test_kto_labels_each_turn_whether_or_not_the_history_is_shared(conversations, tmp_path, monkeypatch):
    arguments = [f"model.path={tiny_folder()}", *SGD, "trainer.learning_rate=0.1"]
    run("kto", *tiny(conversations[1], tmp_path / "shared", *arguments, steps=2, batch_size=8))
    two_ranks("train/kto.py", *tiny(conversations[1], tmp_path / "ranks", *arguments, steps=2, batch_size=8))
    monkeypatch.setattr("eft.training.samples.Samples._begins_with", lambda *_: False)
    run("kto", *tiny(conversations[1], tmp_path / "apart", *arguments, steps=2, batch_size=8))
    assert_same_weights(tmp_path / "shared", tmp_path / "apart", atol=1e-4)
    assert_same_weights(tmp_path / "ranks", tmp_path / "apart", atol=1e-4)
    first = steps_of(tmp_path / "shared")[0]
    assert {"reward_imp", "reward_reg"} <= first.keys()
    assert first["tokens"] < steps_of(tmp_path / "apart")[0]["tokens"] / 2


@given(st.lists(st.integers(1, 6), min_size=1, max_size=20), st.integers(1, 9), st.integers(0, 3))
def test_a_step_has_whole_conversations(sizes, batch_size, seed):
    groups = [[10 * number + turn for turn in range(size)] for number, size in enumerate(sizes)]
    batches = list(schedule.epoch_batches(groups, batch_size, seed, epoch=0))
    assert sorted(row for batch in batches for row in batch) == [row for group in groups for row in group]
    assert sum(len({row // 10 for row in batch}) for batch in batches) == len(groups)
    assert all(batch_size <= len(batch) < batch_size + max(sizes) for batch in batches[:-1])
