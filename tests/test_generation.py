import asyncio
import random

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM, TopPLogitsWarper

from benchmarks.ttrl import plain_generate
from eft.models import generation
from eft.models.generation import Generator, Prompt
from eft.models.packed_batch import can_pack
from eft.models.prompt_cache import PromptCache

STOPS = list(range(0, 512, 9))
SIZES = {"hidden_size": 96, "intermediate_size": 128, "num_attention_heads": 6, "num_key_value_heads": 2}
SIZES |= {"head_dim": 16, "vocab_size": 512, "num_hidden_layers": 2, "initializer_range": 0.2}


def model_of(kind, dtype=torch.float32, **settings):
    torch.manual_seed(0)
    config = AutoConfig.for_model(kind, **SIZES | settings)
    return AutoModelForCausalLM.from_config(config, dtype=dtype).eval()


def prompt(length, text=0):
    """A longer prompt of the same `text` extends a shorter one."""
    return Prompt(tuple(random.Random(text).choices(range(512), k=length)), 10, False)


def complete(generator, prompts, seeds):
    async def collect():
        return dict([pair async for pair in generator.complete(prompts, seeds)])

    by_row = asyncio.run(collect())
    return [by_row[row] for row in range(len(prompts))]


def count_passes(model):
    """A list that gets the number of real tokens in each pass of the model."""
    counts = []
    model.base_model.register_forward_pre_hook(lambda _, __, given: counts.append(given["count"]), with_kwargs=True)
    return counts


@pytest.mark.parametrize(
    ("kind", "settings", "packed"),
    [
        ("llama", {}, True),
        ("qwen2", {}, True),
        ("qwen3", {}, True),
        ("qwen3", {"use_sliding_window": True, "sliding_window": 8, "max_window_layers": 1}, False),
        ("mistral", {"sliding_window": 8}, False),
    ],
)
def test_a_mixed_batch_gives_what_transformers_does_for_each_prompt_alone(kind, settings, packed):
    model = model_of(kind, **settings)
    assert can_pack(model) == packed
    prompts = [prompt(1), prompt(128, 1), prompt(128, 1), prompt(300, 2), prompt(33, 3), prompt(170, 1), prompt(128, 1)]
    for seed, ours in enumerate(complete(Generator(model, STOPS, 1, 1, 64), prompts, range(7))):
        (plain,) = plain_generate(model, prompts[seed], [seed], STOPS)
        assert ours.tokens == plain.tokens
        assert ours.log_probs == pytest.approx(plain.log_probs, abs=1e-3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_reply_is_the_same_to_the_bit_whatever_is_remembered_and_whoever_shares_its_batch(dtype):
    model = model_of("llama", dtype)
    running = Generator(model, STOPS, 0.7, 0.95, 64)
    for turn, length in enumerate([90, 131, 160, 161, 420, 200]):
        others = [prompt(20 + 37 * turn, 1), *[prompt(length)] * (2 * turn)]
        reply = complete(running, [*others, prompt(length)], [*range(len(others)), 99])[-1]
        assert [reply] == complete(Generator(model, STOPS, 0.7, 0.95, 64), [prompt(length)], [99])


def test_only_a_prompts_new_tokens_are_computed_unless_the_weights_may_have_changed():
    model = model_of("llama")
    counts = count_passes(model)
    for learning, expected in {False: 50, True: 250}.items():
        generator = Generator(model, range(512), 1, 1, batch=2, learning=learning)  # every reply ends at once
        counts.clear()
        complete(generator, [prompt(200)] * 4, range(4))
        assert sum(counts) == 200 + 1  # the second batch needs the last token's logits
        counts.clear()
        complete(generator, [prompt(250)], [0])
        assert sum(counts) == expected


def test_the_cache_keeps_a_conversation_once_and_forgets_the_oldest_prompts():
    cache = PromptCache(capacity=4 * 250)

    def remember(length, text):
        tokens = prompt(length, text).tokens
        cache.remember(tokens, torch.tensor(tokens, dtype=torch.float32)[:, None])

    def recalled(text):
        tokens, states = prompt(300, text).tokens, torch.zeros(300, 1)
        length = cache.recall(tokens, into=states)
        assert states[:length, 0].tolist() == list(tokens[:length])
        return length

    for length, text in [(100, 0), (50, 1), (90, 1), (140, 1)]:
        remember(length, text)
    assert (recalled(0), recalled(1), cache.size) == (100, 140, 4 * 240)
    remember(60, 2)
    assert (recalled(0), recalled(1), recalled(2)) == (0, 140, 60)
    remember(251, 3)
    assert cache.size <= 4 * 250


@pytest.mark.parametrize("top_p", [1e-6, 0.5, 0.95, 0.9999])
def test_top_p_keeps_the_tokens_that_transformers_does(top_p):
    torch.manual_seed(0)
    scores = torch.randn(4, 2000, dtype=torch.float64) * torch.tensor([[0.1], [1], [5], [30]])
    chances = scores.softmax(-1)
    kept = chances >= generation._least_chance_kept(chances, top_p)
    assert torch.equal(kept, TopPLogitsWarper(top_p)(None, scores).isfinite())
