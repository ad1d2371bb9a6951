import re
import shutil
import subprocess
from contextlib import nullcontext
from dataclasses import replace
from fractions import Fraction
from statistics import fmean
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import LlamaConfig, LlamaForCausalLM

from eft.cli import load_stage
from eft.cli.compose import load_config
from eft.config.rl import OnlineRL, RewardSettings
from eft.errors import UserError
from eft.models.checkpoints import Provenance
from eft.records import Reply, Transition
from eft.rl import many_tasks
from eft.rl.gain_reward import centred_advantages, gain_reward
from eft.rl.learner import Learner
from eft.rl.plan import RLPlan
from eft.runs import Upcoming
from eft.tasks.task import Evaluation
from tests.helpers import EFT, lines, own_task, read, run, third_party_task, two_ranks, wait_for, write_lines
from tests.training_helpers import tied_model, tiny, weights

STEPS = 16
SETTINGS = RewardSettings(regression=0.2, invalid=0.5)
SEARCH = ["search=conversation", "search.choose=independent", "search.turns=2", "search.mode=rewrite"]
SEARCH += ["search.templates=short", "start=short", "scripted=true", "seeds=1"]


def change(parent, child, code="x = 1"):
    metrics = [Evaluation.valid(score, score).metrics for score in (parent, child)]
    return Transition("t", "r", "eft", "1", "", "", Reply(""), "x = 0", code, *metrics)


def test_rewards_and_advantages_match_a_hand_computation():
    broken = replace(change(1, 1), child_metrics=Evaluation.invalid("no").metrics)
    cut_off = replace(change(1, 1), child_code=None, child_metrics={}, reply=Reply("x", finish_reason="length"))
    noise = replace(change(1, 9), within_noise=True)
    cases = [
        change(1, 3),
        change(1, 7),
        change(1, -1),
        change(1, 1),
        noise,
        change(1, 1, "x = 0  # hm"),
        broken,
        cut_off,
    ]
    assert [gain_reward(each, 2, SETTINGS) for each in cases] == pytest.approx(
        [0.5, 0.75, -0.1, 0, 0, -0.2, -0.5, -0.5]
    )
    assert gain_reward(change(1, 1000), None, SETTINGS) == 0.5
    assert centred_advantages([1, 0, -0.5]) == [1.25, -0.25, -1]


@given(st.integers(-50, 50), st.integers(-50, 50), st.integers(-1000, 1000), st.sampled_from([1e-9, 1, 1e12]))
def test_the_reward_does_not_depend_on_a_tasks_unit_or_zero(parent, child, zero, unit):
    moved = change((parent - zero) * unit, (child - zero) * unit)
    assert gain_reward(moved, 3 * unit, SETTINGS) == pytest.approx(gain_reward(change(parent, child), 3, SETTINGS))


@given(*[st.floats(allow_nan=False, allow_infinity=False)] * 3, st.floats(1e-300, 1e300))
def test_rewards_are_bounded_and_keep_the_order_of_the_children(parent, one, other, typical):
    worse, better = (gain_reward(change(parent, child), typical, SETTINGS) for child in sorted([one, other]))
    assert -SETTINGS.regression <= worse <= better <= 1


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """Conversations on two tasks of opposite directions and far-apart scales, and a model that guesses 1 or 9."""
    lab = tmp_path_factory.mktemp("rl")
    scores = {"high": "1e6 * (digit - 5)", "low": "-1e-6 * digit", "mine": "digit"}
    for name, score in scores.items():
        evaluator = "import runpy\ndef evaluate(path):\n"
        evaluator += f"    digit = runpy.run_path(path)['{name}']\n    return {{'combined_score': {score}}}\n"
        third_party_task(lab / name, evaluator, f"{name} = 5", {"prompt": {"system_message": f"{name} " * 20}})
    tasks = ",".join(str(lab / name) for name in scores)
    run("eval", f"tasks=[{tasks}]", *SEARCH, "iterations=8", f"out={lab / 'searches'}")
    improved = {"conversation": None, "child_code": "better", "child_metrics": {"combined_score": 1e9}}
    for name in scores:
        rows = [
            row | improved | {"id": f"{row['id']}-{digit}", "reply": {"content": f"```\n{name} = {digit}\n```"}}
            for row in lines(lab / f"searches/{name}/seed-0/transitions.jsonl")
            for digit in (1, 9)
        ]
        write_lines(lab / f"logs/{name}/transitions.jsonl", rows)
    run("prepare", f"sources={lab / 'logs'}", "hold_out=[m*e]", "validation_share=0", f"out={lab / 'data'}")
    base = tied_model(lab / "base")
    torch.manual_seed(0)
    shape = LlamaConfig.from_pretrained(base, hidden_size=64, head_dim=32, num_hidden_layers=2, initializer_range=0.15)
    LlamaForCausalLM(shape).save_pretrained(base)
    training = [f"model.path={base}", "trainer.learning_rate=1e-2", "trainer.warmup_steps=10"]
    run("sft", *tiny(lab / "data", lab / "sft", *training, steps=140, batch_size=4))
    return lab


def command(lab, out, *overrides):
    sizes = [
        f"steps={STEPS}",
        "save_steps=8",
        "prompts=4",
        "rollouts=8",
        "max_new_tokens=16",
        "learning_rate=2e-3",
        "thinking=false",
    ]
    model = ["model=tiny-qwen3.5", f"model.path={lab / 'sft/model'}"]
    return [*model, f"parents={lab / 'searches'}", *sizes, f"out={out}", *overrides]


@pytest.fixture(scope="module")
def learnt(lab):
    run("rl", *command(lab, lab / "learnt"))
    return lab / "learnt"


def test_the_reward_rises_on_two_tasks_at_once(learnt):
    steps = lines(learnt / "metrics.jsonl")
    rows = lines(learnt / "transitions.jsonl")
    for task, direction in {"high": 1, "low": -1}.items():
        rewards = [step["rewards"][task] for step in steps]
        digits = [re.fullmatch(rf"{task} = (\d)", row["child_code"] or "") for row in rows if row["task"] == task]
        early, late = (fmean(int(digit[1]) for digit in part if digit) for part in (digits[:64], digits[-64:]))
        assert fmean(rewards[-4:]) > fmean(rewards[:4]) + 0.15
        assert direction * (late - early) > 2
    assert any(row["history"] for row in rows)
    assert max(step["log_prob_gap"] for step in steps if step["updated"]) < 1e-3


def test_it_counts_a_groups_prompt_once_and_stops_at_its_token_budget(lab, learnt, tmp_path, monkeypatch):
    counts = [step["trained_tokens"] for step in lines(learnt / "metrics.jsonl")[:2]]
    first = [row["reply"] for row in lines(learnt / "transitions.jsonl")[:32]]
    assert counts[0] == sum(each["prompt_tokens"] for each in first[::8]) + sum(
        each["completion_tokens"] for each in first
    )

    monkeypatch.setattr(Learner, "log_probs", None)  # without a KL penalty there is no reference pass
    logged = []
    monkeypatch.setattr(many_tasks, "wandb_run", lambda *_: nullcontext(SimpleNamespace(log=logged.append)))
    shares = [0]

    def bar(title, total):
        return nullcontext(lambda steps=1, note="": shares.append(shares[-1] + Fraction(steps, total)))

    monkeypatch.setattr(many_tasks, "progress", bar)
    run("rl", *command(lab, tmp_path, f"token_budget={counts[0] + 1}", "wandb=true"))
    assert shares == sorted(shares)
    assert shares[-1] == 1  # the bar is full, though steps were left
    assert [(each["step"], "rewards.low" in each) for each in logged] == [(1, True), (2, True)]
    stage = read(tmp_path / "model/eft.json")["stages"][-1]
    assert (stage["steps"], stage["samples"], stage["choices"]["trained_tokens"]) == (2, 64, sum(counts))


def assert_same_run(first, second):
    assert lines(first / "transitions.jsonl") == lines(second / "transitions.jsonl")
    assert [row["step"] for row in lines(second / "metrics.jsonl")] == list(range(1, STEPS + 1))
    torch.testing.assert_close(weights(first / "model"), weights(second / "model"), atol=0, rtol=0)
    assert read(first / "model/eft.json")["stages"] == read(second / "model/eft.json")["stages"]


@pytest.mark.long
def test_a_killed_run_resumes_exactly_from_searches_that_have_moved(lab, learnt, tmp_path):
    out = tmp_path / "out"
    with subprocess.Popen([*EFT, "rl", *command(lab, out)]) as process:
        wait_for(lambda: any(out.glob("resume/checkpoint-1[0-3]")))
        process.kill()
    assert not (out / "model").exists()
    with (out / "transitions.jsonl").open("a") as journal:
        journal.write('{"half of a')
    run("rl", *command(lab, out, f"parents={shutil.copytree(lab / 'searches', tmp_path / 'moved')}"))
    assert_same_run(learnt, out)
    assert sorted(path.name for path in out.glob("*/")) == ["checkpoint-16", "checkpoint-8", "model"]


@pytest.mark.slow
def test_two_ranks_match_one(lab, tmp_path):
    run("rl", *command(lab, tmp_path / "one", "steps=2", "kl=0.1"))
    two_ranks("train/rl.py", *command(lab, tmp_path / "two", "steps=2", "kl=0.1"))
    assert lines(tmp_path / "one/transitions.jsonl") == lines(tmp_path / "two/transitions.jsonl")
    one, two = (lines(tmp_path / name / "metrics.jsonl")[-1] for name in ("one", "two"))
    for key in ("trained_tokens", "kl", "grad_norm"):
        assert one[key] == pytest.approx(two[key], rel=1e-2)


def test_the_result_exports_with_its_tasks_and_choices_and_can_be_evaluated(lab, learnt, tmp_path):
    run("export", f"checkpoint={learnt / 'model'}", f"out={tmp_path / 'finch'}")
    provenance = Provenance.read(tmp_path / "finch")
    assert [stage["stage"] for stage in provenance.stages] == ["sft", "rl"]
    assert (provenance.tasks, provenance.held_out_included, provenance.hold_out) == (["high", "low"], [], ["m*e"])
    card = (tmp_path / "finch/README.md").read_text()
    for row in (r'| SFT | hold_out | \["m\*e"\] |', "| RL | reward.invalid | 0.5 |", "| RL | left_out | "):
        assert row in card
    search = [*SEARCH[:-2], "seeds=1", "iterations=2", "max_new_tokens=16", f"tasks={lab / 'high'}"]
    run("eval", *search, f"model.path={learnt / 'checkpoint-8'}", f"out={tmp_path / 'eval'}")
    assert read(tmp_path / "eval/results.json")["model"]["tasks"] == ["high", "low"]


def plan(*overrides):
    return RLPlan.make(load_config("rl", OnlineRL, list(overrides)))


def test_held_out_tasks_stay_out_by_name_by_content_and_by_the_starting_checkpoints_data(lab, tmp_path):
    disguised = own_task(tmp_path / "innocent", "def compute_model_placement(): pass\nrun = lambda: 5")
    tasks = f"tasks=[prism,{disguised}]"
    run("eval", tasks, "search=short", "scripted=true", "seeds=1", "iterations=1", f"out={tmp_path / 'more'}")
    both = command(lab, tmp_path / "out", f"parents=[{lab / 'searches'},{tmp_path / 'more'}]")
    assert plan(*both).left_out == ["innocent", "mine", "prism"]
    assert plan(*both).tasks_of(STEPS) == ["high", "low"]
    assert plan(*both, "hold_out=l*").tasks_of(STEPS) == ["high"]
    assert plan(*both, "tasks=[low,mine,prism]").tasks_of(STEPS) == ["low"]
    assert plan(*both, "model.path=null").tasks_of(STEPS) == ["high", "low", "mine"]
    with pytest.raises(UserError, match=r"every task to train on is held out \(innocent, prism\)"):
        plan(*both, f"parents={tmp_path / 'more'}")


def test_tasks_take_turns_and_each_uses_all_of_its_prompts_before_any_again(lab, tmp_path):
    planned = plan(*command(lab, tmp_path, "prompts=3"))
    asked = [prompt for step in range(1, STEPS + 1) for prompt in planned.prompts(step)]
    for task in ("high", "low"):
        rows = lines(lab / f"searches/{task}/seed-0/transitions.jsonl")
        distinct = len({str([row["history"], row["user"]]) for row in rows})
        ids = [prompt.id for prompt in asked if prompt.task.name == task]
        assert (len(ids), len(set(ids[:distinct]))) == (3 * STEPS // 2, distinct)


def test_prompts_that_fill_the_context_are_counted_and_not_trained_on(lab, tmp_path, capsys):
    run("rl", *command(lab, tmp_path, "steps=1", "model.max_length=8"))
    (step,) = lines(tmp_path / "metrics.jsonl")
    assert (step["too_long"], step["updated"]) == (4, False)
    assert "No step made an update" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("hold_out=lwo", "hold_out=lwo matches none of the tasks"),
        ("reward.invalid=0.1", "must exceed reward.regression"),
        ("start=paper", "as the searches in parents= had them"),
        ("parents={lab}/data", "is not the output of `eft eval`"),
        ("model.path={lab}/learnt/model", "is an adapter; merge it with `eft export`"),
        ("learning_rate=1", r"different settings \(learning_rate was"),
    ],
)
def test_mistakes_are_named(lab, learnt, override, message):
    with pytest.raises(UserError, match=message):
        run("rl", *command(lab, learnt, override.format(lab=lab)))


def test_a_dry_run_and_a_pipelines_check_write_nothing(lab, learnt, tmp_path, capsys):
    run("rl", *command(lab, tmp_path / "out", "dry_run=true"))
    assert "at most 8,192 in 512 replies" in capsys.readouterr().out

    def check(out, *overrides, upcoming=()):
        script, config = load_stage("rl", command(lab, out, *overrides))
        return script["check"](config, Upcoming(upcoming))

    assert check(learnt)
    assert not check(learnt, upcoming=(lab / "sft",))
    later = [f"parents={tmp_path / 'e'}", f"model.path={tmp_path / 'sft/model'}"]
    assert not check(tmp_path / "out", *later, upcoming=(tmp_path / "e", tmp_path / "sft"))
    with pytest.raises(UserError, match="does not exist"):
        check(tmp_path / "out", *later, upcoming=(tmp_path / "e",))
    assert not (tmp_path / "out").exists()
