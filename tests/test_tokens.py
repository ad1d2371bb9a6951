import copy
from importlib.resources import files
from itertools import islice

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from eft.data.prepared import Prepared
from eft.errors import UserError
from eft.models import chat
from eft.models.loading import load_model, score_replies_only
from eft.models.weights import tiny_folder
from eft.training import schedule
from eft.training.samples import load_samples
from tests.helpers import entry, run, write_lines
from tests.training_helpers import tiny

PROMPT = [{"role": "system", "content": "S"}, {"role": "user", "content": "U"}]
THOUGHT = "why\n</think>\n\nanswer<|im_end|>\n"


@pytest.fixture(scope="module")
def tokenizer():
    return chat.load_tokenizer(tiny_folder())


def with_template(tokenizer, name):
    """TRL ships copies of the models' own templates."""
    changed = copy.deepcopy(tokenizer)
    changed.chat_template = (files("trl") / "chat_templates" / f"{name}.jinja").read_text()
    return changed


def sample(reasoning, answer="answer"):
    completion = [{"role": "assistant", "content": answer, "reasoning_content": reasoning}]
    return {"prompt": PROMPT, "completion": completion, "chat_template_kwargs": {"enable_thinking": bool(reasoning)}}


@pytest.mark.parametrize(
    ("template", "with_reasoning"),
    [
        ("qwen3_5_think", THOUGHT),
        ("qwen3_5_nothink", THOUGHT),
        ("qwen3", f"<think>\n{THOUGHT}"),
        ("smollm2", "answer<|im_end|>\n"),
    ],
)
def test_the_supervised_text_and_the_default_prompt_for_each_template(tokenizer, template, with_reasoning):
    tokenizer = with_template(tokenizer, template)
    for reasoning, expected in (("why", with_reasoning), ("", "answer<|im_end|>\n")):
        prompt, supervised = chat.split_sample(tokenizer, sample(reasoning))
        assert supervised == expected
        chat.set_default_thinking(tokenizer, bool(reasoning))
        assert tokenizer.apply_chat_template(PROMPT, tokenize=False, add_generation_prompt=True) == prompt
    assert chat.split_sample(tokenizer, sample("", "a '</think>' b"))[1] == "a '</think>' b<|im_end|>\n"


def test_a_template_that_serves_another_prompt_is_refused(tokenizer):
    broken = copy.deepcopy(tokenizer)
    broken.chat_template = "{{ 'Answer:' if add_generation_prompt else messages[-1].content }}"
    with pytest.raises(UserError, match="one prompt for training and another"):
        chat.split_sample(broken, sample(""))


def test_a_sample_is_whole_or_dropped_and_counted(tokenizer, tmp_path):
    rows = [entry(0), entry(1, llm_response="It stops <|im_end|> early.", user="?")]
    run("prepare", f"sources={write_lines(tmp_path / 'task/evolution_trace.jsonl', rows)}", f"out={tmp_path / 'data'}")
    data = Prepared.open(tmp_path / "data")
    row = next(row for row in next(data.rows("sft", "train")) if "x = 1" in row["completion"][0]["content"])
    whole = tokenizer.apply_chat_template(row["prompt"] + row["completion"], enable_thinking=False)["input_ids"]
    for limit in (len(whole), len(whole) + 1):
        samples = load_samples(data, "sft", "train", tokenizer, limit)
        assert [samples.tokens((row, row)).tolist() for row in samples.rows] == [whole]
        assert samples.dropped == {"too_long": 0, "stop_token": 1}
    assert load_samples(data, "sft", "train", tokenizer, len(whole) - 1).dropped["too_long"] == 1
    with pytest.raises(UserError, match="no samples are left"):
        run("sft", *tiny(data.folder, tmp_path / "out", f"model.max_length={len(whole) - 1}"))


def test_a_replys_log_probability_is_the_plain_models_whatever_its_neighbours():
    plain, ours = load_model(tiny_folder(), torch.float32), load_model(tiny_folder(), torch.float32)
    score_replies_only(ours)
    ids, in_reply = (
        torch.randint(4000, (3, 150), generator=torch.manual_seed(0)),
        torch.zeros(3, 150, dtype=torch.bool),
    )
    in_reply[0, 100:], in_reply[1, 20:70], in_reply[2, 1:3] = True, True, True
    expected = plain(ids[1:2, :70]).logits[0, 19:-1].log_softmax(-1).gather(1, ids[1, 20:70, None]).sum()
    torch.testing.assert_close(ours(ids, in_reply)[1].sum(), expected)


def test_no_tensor_of_tokens_by_vocabulary_exists():
    model, tokens = load_model(tiny_folder(), torch.float32), 300
    model.resize_token_embeddings(50_000, mean_resizing=False)
    score_replies_only(model)
    with torch.profiler.profile(record_shapes=True) as profile:
        model(torch.ones(1, tokens, dtype=torch.long), torch.ones(1, tokens, dtype=torch.bool)).sum().backward()
    shapes = {tuple(shape) for event in profile.events() for shape in event.input_shapes}
    assert (50_000, 64) in shapes
    assert not any(50_000 in shape and {tokens, tokens - 1} & set(shape) for shape in shapes)


@given(st.lists(st.integers(2, 3000), min_size=1, max_size=40), st.integers(1, 8), st.integers(1, 4096))
def test_dealing_uses_each_sample_once_with_little_padding(lengths, ranks, limit):
    dealt = schedule.deal(range(len(lengths)), lengths.__getitem__, ranks, limit)
    batches = [batch for micro_step in dealt for batch in micro_step]
    assert {len(micro_step) for micro_step in dealt} == {ranks}
    assert sorted(item for batch in batches for item in batch) == list(range(len(lengths)))
    sizes = [schedule.padded_size(batch, lengths.__getitem__) for batch in batches]
    assert sizes == sorted(sizes, reverse=True)
    for batch, size in zip(batches, sizes, strict=True):
        assert len(batch) < 2 or size <= min(limit, 1.1 * sum(lengths[item] for item in batch))


@given(st.lists(st.integers(1, 999), min_size=1, max_size=40), st.integers(1, 9), st.integers(0, 3))
def test_an_epoch_has_each_sample_once_and_the_longest_first(lengths, batch_size, seed):
    epoch = islice(
        schedule.endless_batches([[row] for row in range(len(lengths))], batch_size, seed),
        -(-len(lengths) // batch_size),
    )
    steps = schedule.longest_first(list(epoch), lengths.__getitem__)
    assert sorted(row for step in steps for row in step) == list(range(len(lengths)))
    assert max(lengths) in [lengths[row] for row in steps[0]]


def test_kl_pairs_are_mismatched_even_in_a_batch_of_one():
    assert schedule.mismatched([5, 6, 7, 8], range(9), 3) == [(5, 7), (6, 5), (7, 6)]
    assert schedule.mismatched([5, 6], range(9), 1) == [(5, 6)]
    assert schedule.mismatched([5], range(9), 16) == [(5, 4)]
