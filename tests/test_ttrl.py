import asyncio
import math
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import LlamaConfig, LlamaForCausalLM

from benchmarks.ttrl import plain_generate, plain_gradient
from eft import config as settings
from eft.cli.compose import load_config
from eft.errors import UserError
from eft.llm import vllm
from eft.models import hardware
from eft.models.generation import Completion, Generator, Prompt
from eft.models.loading import load_model
from eft.models.memory import Recomputation
from eft.models.weights import tiny_folder
from eft.records import Reply, Transition
from eft.rl.actor import join_ranks
from eft.rl.advantages import adaptive_beta, entropic_advantages, rewards
from eft.rl.learner import Group, Learner
from eft.tasks.task import Evaluation
from tests.helpers import EFT, ROOT, lines, read, run, two_ranks, wait_for
from tests.training_helpers import digit_guesser, peak_bytes, weights

VALID, INVALID = (lambda score: Evaluation.valid(score, score)), Evaluation.invalid("no")


def test_beta_and_the_advantage_match_a_hand_computation():
    # Weights of 3/4 on one rollout and 1/12 on three are (3/4) ln 3 − (1/4) ln 3 from uniform, short of ln 2.
    # With q on the best, q ln 4q + (1 − q) ln(4(1 − q)/3) = ln 2 at q = 0.81071, so e^β = 3q/(1 − q) = 12.8488.
    beta = adaptive_beta([1, 0, 0, 0])
    assert math.exp(beta) == pytest.approx(12.8488, rel=1e-4)
    assert entropic_advantages([1, 0, 0, 0], beta) == pytest.approx([11.8488, *[3 / 14.8488 - 1] * 3], rel=1e-4)
    assert entropic_advantages([1, 1, 0], adaptive_beta([1, 1, 0])) == [1, 1, -1]  # no β reaches ln 2


@given(st.lists(st.none() | st.floats(-1e6, 1e6), min_size=3, max_size=12))
def test_invalid_programs_rank_last_and_advantages_keep_the_order(scores):
    blank = Transition("t", "r", "eft", "", "", "", Reply(""), "x = 0", "x = 1", VALID(2e6).metrics, {})
    group = rewards([replace(blank, child_metrics=(INVALID if s is None else VALID(s)).metrics) for s in scores])
    assert all(a < b for a, x in zip(group, scores, strict=True) for b in scores if x is None and b is not None)
    ordered = [gain for _, gain in sorted(zip(group, entropic_advantages(group, adaptive_beta(group)), strict=True))]
    assert all(map(math.isfinite, ordered))
    assert ordered == sorted(ordered)


@pytest.fixture(params=["qwen3.5", "llama with a tied head"])
def folder(request, tmp_path):
    if request.param == "qwen3.5":
        return tiny_folder()
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2}
    torch.manual_seed(0)
    LlamaForCausalLM(
        LlamaConfig(vocab_size=500, num_hidden_layers=2, tie_word_embeddings=True, **sizes)
    ).save_pretrained(tmp_path)
    return tmp_path


def learner_of(folder, *overrides):
    join_ranks()
    config = load_config("ttrl", settings.TestTimeRL, ["task=prism", "model=tiny-qwen3.5", *overrides])
    learner = Learner(folder, config)
    learner.start(0, None)
    return learner


def generate(model, prompts, stops=range(0, 4096, 7)):
    async def collect():
        generator = Generator(model, stops, 1, 1, batch=64)
        return [each for _, each in sorted([pair async for pair in generator.complete(prompts, range(len(prompts)))])]

    return asyncio.run(collect())


@pytest.mark.parametrize("overrides", [[], ["recompute=all", "micro_batch_tokens=1"]])
def test_sharing_the_prompt_gives_the_plain_loops_rollouts_and_gradient(folder, overrides, monkeypatch):
    learner, groups = learner_of(folder, *overrides), []
    for layer in learner.lora_layers():
        torch.nn.init.normal_(layer.lora_B["default"].weight, std=0.02)
    for prompt in (Prompt(tuple(range(1, 80)), 12, False), Prompt((5, 6, 8, 9, 10, 11), 1, False)):
        ours = generate(learner.model, [prompt] * 5)
        plain = plain_generate(learner.model, prompt, range(5), list(range(0, 4096, 7)))
        assert [each.tokens for each in ours] == [each.tokens for each in plain]
        stale = [Completion(each.tokens, [value - 0.1 for value in each.log_probs]) for each in ours]
        groups.append(Group(prompt, stale, [3.0, -1.0, 0.5, -1.0, -0.2]))
    trained = {name: each for name, each in learner.model.named_parameters() if each.requires_grad}
    plain_gradient(learner.model, groups, kl=0.1)
    expected = {name: each.grad for name, each in trained.items()}
    learner.model.zero_grad()
    monkeypatch.setattr(learner, "_step", lambda: 0.0)
    assert learner.update(groups)["log_prob_gap"] == pytest.approx(0.1, abs=1e-4)
    torch.testing.assert_close({name: each.grad for name, each in trained.items()}, expected, atol=1e-4, rtol=1e-3)
    assert any("lm_head.lora_B" in name for name in trained)


@pytest.mark.parametrize(("recompute", "layers"), [("none", 0), ("all", 4)])
def test_an_update_allocates_about_what_the_memory_plan_says(monkeypatch, recompute, layers):
    monkeypatch.setattr(hardware, "memory_outside_tensors", lambda: 0)
    learner = learner_of(tiny_folder(), f"recompute={recompute}")
    group = Group(Prompt((5, 6, 7) * 300, 1, False), [Completion([9] * 1024, [-8.0] * 1024)], [1.0])
    planned = learner._memory.needed(900 + 1024, Recomputation(layers))
    assert planned / 2.5 < peak_bytes(lambda: learner.update([group])) <= planned


def test_one_update_raises_the_probability_of_the_best_rollout(folder, tmp_path):
    learner, prompt, scores = learner_of(folder), Prompt(tuple(range(1, 30)), 8, False), [0, 0, 1.2, 1.0, 0, 0.5]
    completions = generate(learner.model, [prompt] * 6, stops=[])
    learner.update([Group(prompt, completions, entropic_advantages(scores, adaptive_beta(scores)))])
    after = learner.log_probs(prompt, completions)
    changes = [new.sum().item() - sum(old.log_probs) for new, old in zip(after, completions, strict=True)]
    assert changes[2] == max(changes) > 1e-3

    learner.save_adapter(tmp_path / "adapter")
    ids = torch.tensor([prompt.tokens])
    merged = load_model(tmp_path / "adapter", torch.float32)
    torch.testing.assert_close(merged(ids).logits, learner.model(input_ids=ids).logits, atol=1e-5, rtol=0)


@pytest.fixture(scope="module")
def guesser(tmp_path_factory):
    return digit_guesser(tmp_path_factory.mktemp("guesser"))


@pytest.fixture(scope="module")
def learnt(guesser, tmp_path_factory):
    out = tmp_path_factory.mktemp("learning")
    run("ttrl", *guesser, "steps=12", f"out={out}")
    return out


def assert_same_run(first, second, steps=12):
    one, two = (out / "digit/seed-0" for out in (first, second))
    assert lines(one / "transitions.jsonl") == lines(two / "transitions.jsonl")
    assert [row["step"] for row in lines(two / "metrics.jsonl")] == list(range(1, steps + 1))
    torch.testing.assert_close(weights(one / "adapter"), weights(two / "adapter"), atol=1e-4, rtol=0)


def test_learning_follows_the_tasks_direction_and_the_report_draws_it_beside_the_control(guesser, learnt, tmp_path):
    run("ttrl", *guesser, "steps=12", "learn=false", f"out={tmp_path / 'frozen'}")
    learning, frozen = (lines(out / "digit/seed-0/metrics.jsonl") for out in (learnt, tmp_path / "frozen"))
    assert learning[0]["mean_reward"] == frozen[0]["mean_reward"]
    assert sum(row["mean_reward"] for row in learning[8:]) > 1.2 * sum(row["mean_reward"] for row in frozen[8:])
    assert learning[2]["log_prob_gap"] < 1e-4 < abs(learning[2]["kl"])
    assert not (tmp_path / "frozen/digit/seed-0/adapter").exists()
    assert read(learnt / "digit/seed-0/adapter/eft.json")["tasks"] == ["digit", "guesser0"]
    run("report", f"runs=[{tmp_path / 'frozen'},{learnt}]", f"out={tmp_path / 'report'}")
    assert read(tmp_path / "report/report.json")["attempts"] == 288
    assert (tmp_path / "report/figures/rewards.svg").exists()


@pytest.mark.long
def test_a_killed_run_resumes_exactly(guesser, learnt, tmp_path):
    command = ["ttrl", *guesser, "steps=12", f"out={tmp_path}"]
    with subprocess.Popen([*EFT, *command]) as process:
        wait_for(lambda: any(tmp_path.glob("digit/seed-0/checkpoint-[2-7]")))
        process.kill()
    assert not (tmp_path / "results.json").exists()
    with (tmp_path / "digit/seed-0/transitions.jsonl").open("a") as journal:
        journal.write('{"half of a')
    run(*command)
    assert_same_run(learnt, tmp_path)


@pytest.mark.long
def test_two_ranks_match_one(guesser, tmp_path):
    """Ranks sum their gradients in another order, and over many steps that rounding can change a rare token."""
    run("ttrl", *guesser, "steps=3", f"out={tmp_path / 'one'}")
    two_ranks("train/ttrl.py", *guesser, "steps=3", f"out={tmp_path / 'two'}")
    assert_same_run(tmp_path / "one", tmp_path / "two", steps=3)


def use_a_stand_in_for_vllm(folder, monkeypatch):
    (folder / "vllm").write_text(f'#!/bin/sh\nexec {sys.executable} {ROOT / "tests/stand_in_vllm.py"} "$@"')
    (folder / "vllm").chmod(0o755)
    monkeypatch.setattr(vllm, "executable", lambda: str(folder / "vllm"))


def test_rollouts_come_from_a_server_that_follows_the_adapter_and_one_that_ignores_it_is_refused(
    guesser, tmp_path, monkeypatch
):
    use_a_stand_in_for_vllm(tmp_path, monkeypatch)
    run("ttrl", *guesser, "steps=3", "serve=vllm", f"out={tmp_path / 'out'}")
    steps = lines(tmp_path / "out/digit/seed-0/metrics.jsonl")
    # One step's estimate of the KL has either sign, and can be near zero by chance.
    assert max(step["log_prob_gap"] for step in steps) < 1e-4 < max(abs(step["kl"]) for step in steps)
    monkeypatch.setenv("FORGETFUL", "1")
    with pytest.raises(UserError, match="does not apply adapters to the layers"):
        run("ttrl", *guesser, "serve=vllm", f"out={tmp_path / 'other'}")


@pytest.mark.slow
def test_eft_rl_takes_its_prompts_from_such_a_run_and_its_rollouts_from_a_server(
    guesser, learnt, tmp_path, monkeypatch
):
    use_a_stand_in_for_vllm(tmp_path, monkeypatch)
    shared = [each for each in guesser if not each.startswith(("task=", "search", "parents="))]
    run("rl", *shared, f"parents={learnt}", "prompts=2", "steps=2", "serve=vllm", "kl=0.1", f"out={tmp_path / 'out'}")
    last = lines(tmp_path / "out/metrics.jsonl")[-1]
    assert last["log_prob_gap"] < 1e-4 < abs(last["kl"])


@pytest.mark.parametrize("task", ["erdos_min_overlap", "prism"])
def test_a_step_whose_groups_are_all_equal_makes_no_update_and_says_so(task, tmp_path, capsys):
    sizes = ["steps=1", "parents=2", "rollouts=3", "max_new_tokens=2"]
    run("ttrl", "model=tiny-qwen3.5", f"task={task}", "search=short", *sizes, f"out={tmp_path}")
    assert "no update" in capsys.readouterr().out
    assert not any(tensor.any() for name, tensor in weights(tmp_path / task / "seed-0/adapter").items() if "_B" in name)
    assert read(tmp_path / task / "seed-0/adapter/eft.json")["held_out_included"] == [task]


@pytest.mark.long
def test_self_improvement_trains_each_round_on_the_last_rounds_searches(guesser, tmp_path, launched):
    task, start = (
        next(each for each in guesser if each.startswith(key)).split("=")[1] for key in ("task=", "model.path=")
    )
    search = "search=short search.mode=rewrite thinking=false max_new_tokens=16 temperature=1"
    command = ["experiment=self_improve", "rounds=2", "values.model=tiny-qwen3.5", f"values.start={start}"]
    command += [f"values.training=[{task},prism]", "values.tasks=erdos_min_overlap", f"out={tmp_path}"]
    command += [f"extra.collect='{search} iterations=16'", f"extra.eval='{search} seeds=1 iterations=1'"]
    run("pipeline", *command)
    trained = read(tmp_path / "round-2/finch/eft.json")
    assert [stage["stage"] for stage in trained["stages"]] == ["sft", "sft", "kto", "sft", "kto"]
    assert ("digit" in trained["tasks"], "prism" in trained["tasks"], trained["held_out_included"]) == (True, False, [])
    assert read(tmp_path / "round-2/collect/run.json")["config"]["model"]["path"] == str(tmp_path / "round-1/finch")
    assert [len(read(tmp_path / f"round-{n}/report/report.json")["runs"]) for n in (1, 2)] == [2, 3]
    launched.clear()
    run("pipeline", *command)
    assert [arguments[0] for arguments in launched] == ["report", "report"]
