from itertools import accumulate

import pytest
import torch
from safetensors.torch import load_file
from transformers import LlamaConfig, LlamaForCausalLM

from eft.models.chat import load_tokenizer
from eft.models.merging import plain_name
from eft.models.weights import tiny_folder
from tests.helpers import entry, lines, run, write_lines

# Plain SGD without clipping or a schedule: one step moves each weight by exactly its gradient times the rate.
SGD = ["+trainer.optim=sgd", "trainer.lr_scheduler_type=constant", "trainer.warmup_steps=0", "trainer.max_grad_norm=0"]
IN_ORDER = "+trainer.train_sampling_strategy=sequential"


def tiny(data, out, *overrides, steps=3, batch_size=5):
    common = [f"batch_size={batch_size}", f"trainer.max_steps={steps}", "trainer.learning_rate=1e-3"]
    return ["model=tiny-qwen3.5", f"data={data}", f"out={out}", *common, "trainer.warmup_steps=0", *overrides]


def tied_model(folder, dtype=torch.float32, **saving):
    """A tiny Llama whose head is its embedding, and whose pad token is its end token."""
    tokenizer = load_tokenizer(tiny_folder())
    tokenizer.pad_token = tokenizer.eos_token
    shape = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    ends = dict.fromkeys(("pad_token_id", "eos_token_id"), tokenizer.eos_token_id)
    torch.manual_seed(0)
    model = LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), tie_word_embeddings=True, **shape, **ends))
    model.to(dtype).save_pretrained(folder, **saving)
    tokenizer.save_pretrained(folder)
    return folder


def peak_bytes(work):
    """The most that `work` has allocated at once, by the events of torch's own profiler."""
    with torch.profiler.profile(profile_memory=True) as profile:
        work()
    events = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
    return max(accumulate(event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())))


def steps_of(out):
    return [row for row in lines(out / "metrics.jsonl") if "loss" in row]


def weights(folder):
    return {
        plain_name(name): tensor for path in folder.glob("*.safetensors") for name, tensor in load_file(path).items()
    }


def assert_same_weights(first, second, atol=1e-5):
    torch.testing.assert_close(weights(first / "model"), weights(second / "model"), atol=atol, rtol=0)


def assert_same_steps(first, second):
    for key, tolerance in {"step": 0, "loss": 2e-5, "grad_norm": 1e-3}.items():
        assert [row[key] for row in first] == pytest.approx([row[key] for row in second], rel=tolerance)


def digit_guesser(folder, *training):
    """Arguments for a model that answers with a program that returns a digit, on a task that wants a low one."""
    task = {"domain": "toy", "statement": "Go low.", "entry": "run", "direction": "minimize", "timeout": 10}
    write_lines(folder / "task/task.yaml", [task | {"tasks": {"digit": {}}}])
    (folder / "task/program.py.jinja").write_text("run = lambda: 9")
    (folder / "task/verifier.py").write_text("def verify(answer):\n    return 1 + abs(answer)")
    common = [f"task={folder / 'task'}", "model=tiny-qwen3.5", "search=short", "search.mode=rewrite", "thinking=false"]
    run(
        "eval",
        f"tasks={folder / 'task'}",
        "scripted=true",
        *common[2:4],
        "seeds=1",
        "iterations=32",
        f"out={folder / 'e'}",
    )
    rows = [
        entry(n, user=row["user"], system=row["system"], llm_response=f"```\nrun = lambda: {n % 8 + 1}\n```")
        for n, row in enumerate(lines(folder / "e/digit/seed-0/transitions.jsonl"))
    ]
    run("prepare", f"sources={write_lines(folder / 'logs/evolution_trace.jsonl', rows)}", f"out={folder / 'data'}")
    run("sft", *tiny(folder / "data", folder / "sft", *training, "trainer.learning_rate=1e-2", steps=60, batch_size=2))
    run("export", f"checkpoint={folder / 'sft/model'}", f"out={folder / 'finch'}")
    sizes = ["max_new_tokens=16", "parents=2", "rollouts=12", "steps=3", "learning_rate=2e-3"]
    return [*common, f"model.path={folder / 'finch'}", *sizes]
