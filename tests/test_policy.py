import asyncio
import json
import subprocess
import sys
from itertools import accumulate, pairwise

import gymnasium
import numpy as np
import psutil
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.policy import plain_episode
from eft.analysis.leaderboard import rank_scores
from eft.config import Limits, TaskSources
from eft.edits import History, shape
from eft.errors import UserError
from eft.policy.agent_api import parse_cases
from eft.policy.ledger import BadSubmission
from eft.sandbox.client import Sandbox
from eft.sandbox.job import Invalid
from eft.tasks.gym import environments
from eft.tasks.gym.arena import play, seeds
from eft.tasks.gym.spaces import repairer
from eft.tasks.held_out import match_content
from eft.tasks.suites import resolve, suites
from tests.helpers import EFT, ROOT, contents, edit, evaluate, lines, read, run, wait_for

SLOW = ("CarRacing-v3", "parking-v0")
AGENT = f"agent={sys.executable} {ROOT / 'tests' / 'policy_agent.py'}"


def policy(act, reset="pass", top=""):
    methods = f" def __init__(self, *_): pass\n def reset(self, index): {reset}\n def act(self, obs): {act}\n"
    return f"{top}\nclass Policy:\n{methods}"


def played(env_id, code, pool="training", cases=range(2), **limits):
    async def go():
        async with Sandbox(Limits(**limits)) as sandbox:
            files = code and environments.as_files(code)
            return await play(sandbox, environments.policy_task(env_id).environment, files, pool, cases)

    return asyncio.run(go())


def result(out):
    (only,) = read(out / "results.json")["results"]
    return only


def test_all_zero_actions_on_pusher_give_the_published_figure(tmp_path):
    (tmp_path / "zero.py").write_text(policy("return [0.0] * 7").replace("\n", "\r\n"), encoding="utf-8-sig")
    run("policy", "tasks=[Pusher-v5]", f"program={tmp_path / 'zero.py'}", f"out={tmp_path / 'out'}")
    assert result(tmp_path / "out")["held_out_mean"] == pytest.approx(-54.17974515479469, abs=1e-9)


def test_the_random_policy_draws_from_the_action_space_seeded_with_the_seed_plus_one():
    env, seed = gymnasium.make("Pendulum-v1"), seeds("held_out")[0]
    env.reset(seed=seed)
    env.action_space.seed(seed + 1)
    expected = sum(env.step(env.action_space.sample())[1] for _ in range(200))
    assert played("Pendulum-v1", None, "held_out", [0]).returns == [expected]


def test_the_published_results_give_the_published_rank_scores(shared):
    means = read(shared / "core16_results.json")["held_out_mean_return"]
    assert list(rank_scores(means).values()) == [0.890625, 0.75, 0.53125, 0.359375, 0.109375]
    assert means == {agent: {env: environments.published(env)[agent] for env in suites()["core16"]} for agent in means}


@pytest.mark.parametrize("group", ["quick", pytest.param("slow", marks=pytest.mark.slow)])
def test_every_environment_plays_as_it_does_in_process(group):
    tasks = resolve([name for name in suites()["core16"] if (name in SLOW) == (group == "slow")], TaskSources())

    async def check():
        async with Sandbox(Limits()) as sandbox:
            for task in tasks:
                code = task.program.replace("amplitude = 0.0", "amplitude = 1.5")
                confined = await play(sandbox, task.environment, environments.as_files(code), "training", [3])
                assert confined.returns == [plain_episode(code, task.environment.meta, 0, seeds("training")[3])]

    asyncio.run(check())


@pytest.mark.parametrize(
    ("env_id", "version", "random_return"),
    [
        ("BipedalWalker-v3", "12efcd8ffe2b", -100.79279333492741),
        ("HalfCheetah-v5", "24710df588c5", -324.8835673977362),
        ("MiniGrid-LavaGapS7-v0", "8e5acdc71876", 0.0),
        ("parking-v0", "99f5167da957", -26.783920604041057),
        ("merge-v0", "ece7e6823bd7", 6.901369234997179),
    ],
)
def test_an_environment_is_the_task_that_it_was_in_the_release(env_id, version, random_return):
    """The expected values are from eft 0.1, on Python 3.11 with the simulators that it pinned."""
    assert environments.policy_task(env_id).version_in_format_1 == version
    assert played(env_id, None, "held_out", [0]).returns == pytest.approx([random_return])


def test_core16_is_recognised_as_held_out_and_the_control_suite_is_not():
    found = {
        task.name: match_content(task.statement.encode())
        for task in resolve(["core16", "control", "Ant-v4", "MiniGrid-DoorKey-8x8-v0"], TaskSources())
    }
    expected = {name: name for name in suites()["core16"]} | dict.fromkeys(suites()["control"])
    expected |= {"Ant-v4": "Ant-v5", "MiniGrid-DoorKey-8x8-v0": "MiniGrid-DoorKey-16x16-v0"}
    assert {name: match and match.task for name, match in found.items()} == expected


def test_a_policy_cannot_find_the_simulator_or_a_seed():
    # It looks through every object that it can reach for the seed, which it knows only plus one.
    search = f"""
import gc, sys
pending, seen, frame = gc.get_objects(), set(), sys._getframe()
gc.unfreeze()
pending += gc.get_objects()
while frame:
    pending.append(frame.f_locals)
    frame = frame.f_back
while pending:
    item = pending.pop()
    if type(item) is int and item + 1 == {seeds("training")[0] + 1}:
        raise SystemExit("found the seed")
    if id(item) not in seen:
        seen.add(id(item))
        pending += gc.get_referents(item)
"""
    assert played("Pendulum-v1", policy("return 0", top=search), cases=[0]).failed is None
    planted = played("Pendulum-v1", policy("return 0", top=f"x = [{seeds('training')[0]}]{search}"), cases=[0])
    assert "found the seed" in planted.failed.error
    for module in ("gymnasium", "mujoco", "eft.tasks.gym.arena"):
        assert "Error" in played("Pendulum-v1", policy("return 0", top=f"import {module}")).failed.error


def test_scipy_is_loaded_ahead_only_for_a_policy_that_names_it_and_works_in_any():
    def output(name):
        top = f"import importlib, sys\nprint({name} in sys.modules, importlib.import_module({name}).brentq.__name__)"
        return played("Pendulum-v1", policy("return 0", top=top), cases=[0]).output.split()

    assert output("'scipy.optimize'") == ["True", "brentq"]
    assert output("'sci' + 'py.optimize'") == ["False", "brentq"]


def test_a_score_does_not_depend_on_the_number_of_cores():
    code = policy("return [random.random() + len(seen)]", "seen.append(index)", "import random\nseen = []")
    assert len({tuple(played("Pendulum-v1", code, cases=range(5), workers=n).returns) for n in (1, 2, 5)}) == 1


def test_nor_do_the_output_and_the_episodes_that_go_unplayed():
    code = policy("return [0]", "print(index); index == 3 and os._exit(1)", "import os")
    alone, shared = (played("Pendulum-v1", code, cases=range(6), workers=n) for n in (1, 2))
    assert alone == shared
    assert (shared.output.strip(), [each.steps for each in shared.episodes]) == ("0", [200, 200, 200, 0, 0, 0])


def test_an_environment_that_cannot_draw_gives_a_score_and_no_frames(tmp_path, monkeypatch):
    (tmp_path / "blind.py").write_text(
        "import gymnasium\nfrom gymnasium.envs.classic_control import CartPoleEnv\n"
        "class Blind(CartPoleEnv):\n def render(self): raise RuntimeError('no screen')\n"
        "gymnasium.register('Blind-v0', Blind, max_episode_steps=5)"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    run("policy", "tasks=blind:Blind-v0", "scripted=true", "budget=1", "seeds=1", f"out={tmp_path / 'out'}")
    assert result(tmp_path / "out")["held_out_mean"] == 5
    assert not list(tmp_path.rglob("*.jpg"))


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("import nowhere", "ModuleNotFoundError: No module named 'nowhere' (line 1)"),
        ("x = 1", "must define class Policy"),
        (policy("return [1 / (obs[0] > 2)]"), "ZeroDivisionError: division by zero (line 5)"),
        (policy("return [float('nan')]"), "NaN"),
        (policy("return [0, 0]"), "numbers of shape (1,), not [0, 0]"),
        (policy("return object()"), "not object"),
        (policy("os._exit(0)", top="import os"), "exited"),
        (policy("\n  while True: pass"), "timed out after 1 s"),
    ],
)
def test_a_failing_policy_has_no_score_and_is_told_why(code, error):
    failed = evaluate("Pendulum-v1", code, Limits(timeout=1))
    assert error in failed.feedback["error"]
    assert failed.value is None
    assert failed.metrics["combined_score"] < environments.score_after(-1e6)


def test_actions_out_of_range_are_repaired_and_counted():
    wild, tame = (played("Pendulum-v1", policy(f"return np.array([{n}])", top="import numpy as np")) for n in (9, 2))
    assert wild.returns == tame.returns
    assert [each.episodes[0].repaired for each in (wild, tame)] == [200, 0]


_SPACES = [
    spaces.Box(-1, 1, (2,)),
    spaces.Box(-np.inf, np.inf, (2,)),
    spaces.Box(0, 9, (2, 2), np.int64),
    spaces.Discrete(3, start=-1),
    spaces.MultiDiscrete([2, 3]),
    spaces.MultiBinary(2),
    spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1, (2,))]),
    spaces.Dict({"a": spaces.Discrete(2)}),
]
_ANYTHING = st.recursive(
    st.floats() | st.integers(-(2**63), 2**63) | st.booleans() | st.none() | st.just("1"),
    lambda inner: st.lists(inner, min_size=1, max_size=2) | st.fixed_dictionaries({"a": inner}),
    max_leaves=4,
)


@given(_ANYTHING)
def test_any_action_is_refused_or_put_in_its_space(action):
    for space in _SPACES:
        try:
            repaired = repairer(space)(action)[0]
        except Invalid:
            continue
        assert space.contains(repaired)
        assert np.isfinite(spaces.flatten(space, repaired)).all()


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(0, 5)), min_size=1, max_size=5), st.binary(max_size=20))
def test_ranges_of_cases_expand_in_order_and_noise_is_refused(ranges, noise):
    text = ", ".join(f"{low}-{low + more}" if more else str(low) for low, more in ranges)
    expected = [case for low, more in ranges for case in range(low, low + more + 1)]
    assert parse_cases(json.dumps({"env_instances": text}).encode(), 128) == expected
    for body in (noise, b'{"env_instances": "0-999999999"}', b'{"env_instances": [true]}'):
        with pytest.raises(BadSubmission):
            parse_cases(body, 128)


def test_edits_are_classed_by_their_syntax_trees():
    sources = [
        "x = 1",
        "x = -2.5",
        "x = -2.5  # why",
        "x = y - 2.5",
        "x = 1",
        "x = 'a'",
        "x = 'b'",
        "x = (",
        "x = True",
    ]
    history, shapes = History(), [shape({"policy.py": source.encode()}) for source in sources]
    edits = [history.add(before, after, False) for before, after in pairwise(shapes)]
    assert edits == ["parametric", "retest", "synthesis", "rollback", *["synthesis"] * 4]


def test_a_coding_agent_completes_a_run_over_http_and_cannot_overspend(tmp_path, capsys, dead_proxy):
    run("policy", "tasks=Pendulum-v1", f"{AGENT} whole_run", "budget=13", f"out={tmp_path / 'agent'}")
    workspace = tmp_path / "agent/Pendulum-v1/seed-0/workspace"
    answers, found = lines(workspace / "answers.jsonl"), result(tmp_path / "agent")
    assert [answer["code"] for answer in answers[:11]] == [401, 200, 200, *[400] * 4, *[200] * 4]
    assert sorted(answer["code"] for answer in answers[11:19]) == [200] * 3 + [400] * 5
    assert answers[-1]["body"]["state"] == {"remaining_budget": 0, "n_submits": 7, "is_finalized": True}
    failed = answers[9]["body"]["summary"]
    assert (failed["mean_return"], failed["remaining_budget"], failed["errors"]) == (None, 7, [0, 1])
    assert "ZeroDivisionError" in (workspace / "feedback/submit_002/episodes/ep_001/error.txt").read_text()

    steps = lines(workspace / "feedback/submit_000/episodes/ep_002/trajectory.jsonl")
    assert steps[0]["obs"] == gymnasium.make("Pendulum-v1").reset(seed=seeds("training")[7])[0].tolist()
    *_, added_in_order = accumulate(step["reward"] for step in steps)  # `sum` rounds in another way
    assert added_in_order == answers[7]["body"]["summary"]["returns"][2]

    kinds = ["first", "parametric", "synthesis", "rollback", "retest", "retest", "retest"]
    assert [each["edit"] for each in found["submissions"]] == kinds
    assert found["selected"] == 6  # damping the swing is worse than doing nothing, and of equals the later wins
    assert found["held_out_mean"] == found["initial"]
    assert found["curve"] == [None] * 2 + [found["submissions"][0]["validation_mean"]] * 11

    (tmp_path / "bad.py").write_text("raise SystemExit")
    run("policy", "tasks=Pendulum-v1", f"program={tmp_path / 'bad.py'}", "budget=13", f"out={tmp_path / 'bad'}")
    run("report", f"runs=[{tmp_path / 'agent'},{tmp_path / 'bad'}]", f"out={tmp_path / 'report'}")
    report = read(tmp_path / "report/report.json")
    assert report["leaderboard"]["rows"][-1] == {"agent": "bad", "rank_score": 0, "means": {"Pendulum-v1": None}}
    assert report["allocation"]["agent"]["lost_to_failures"] == 2
    assert "bad has no score on Pendulum-v1" in capsys.readouterr().out
    assert (tmp_path / "report/figures/timeline.svg").exists()


def test_a_coding_agent_reads_no_simulator_or_other_workspace_and_is_ranked_on_secret_episodes(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".agentrc").touch()
    run("policy", "tasks=Pendulum-v1", f"{AGENT} pry", "budget=2", "seeds=2", f"out={tmp_path / 'out'}")
    allowed = read(tmp_path / "out/Pendulum-v1/seed-0/workspace/allowed.json")
    assert allowed == ["numpy", "settings", "new settings", "temporary file"]
    first, second = read(tmp_path / "out/results.json")["results"]
    assert first["held_out_mean"] == second["held_out_mean"] != first["best"] != second["best"]
    run("report", f"runs={tmp_path / 'out'}", f"out={tmp_path / 'report'}")
    board = read(tmp_path / "report/report.json")["leaderboard"]
    (ranked,) = (row["means"]["Pendulum-v1"] for row in board["rows"] if row["agent"] == "out")
    assert ranked == pytest.approx((first["best"] + second["best"]) / 2)
    assert board["on_the_papers_episodes"] == {"out": {"Pendulum-v1": first["held_out_mean"]}}


def test_a_killed_run_ends_its_agent_and_resumes_with_its_budget(tmp_path):
    command = ["policy", "tasks=Pendulum-v1", f"{AGENT} until_killed", "budget=5", f"out={tmp_path}"]
    workspace = tmp_path / "Pendulum-v1/seed-0/workspace"
    with subprocess.Popen([*EFT, *command]) as process:
        wait_for(lambda: (workspace / "pid").exists() and (workspace / "pid").read_text())
        agent = psutil.Process(int((workspace / "pid").read_text()))
        process.kill()
    wait_for(lambda: not agent.is_running() or agent.status() == psutil.STATUS_ZOMBIE, 10)
    run(*command)
    assert lines(workspace / "answers.jsonl")[2]["body"]["state"]["remaining_budget"] == 2
    assert [each["episodes"] for each in result(tmp_path)["submissions"]] == [3, 1]


def test_an_agent_that_fails_is_not_judged(tmp_path):
    with pytest.raises(UserError, match="exited with status 1 on Pendulum-v1 with 128 episodes left"):
        run("policy", "tasks=Pendulum-v1", "agent=test -d nowhere", f"out={tmp_path}")
    assert not list(tmp_path.rglob("hidden.jsonl"))


def test_a_model_chooses_its_episodes_and_is_compared_on_those_of_the_parent(server, tmp_path):
    replies = [
        edit("        amplitude = 0.0", "        amplitude = 1 / 0") + "\nEPISODES: 2",
        "No edit.",
        edit("        frequency = 0.3", "        frequency = 0.4") + "\n**EPISODES: 1**",
        edit("        phase = 1.0", "        phase = 2.0") + "\nEPISODES: 100",
    ]
    server.answer = lambda body: {"content": replies[len(server.requests) - 1]}
    command = [
        "policy",
        "tasks=Pendulum-v1",
        *server.overrides,
        "budget=12",
        "search.archive_size=1",
        f"out={tmp_path}",
    ]
    run(*command)
    prompts = [request["messages"][1]["content"] for request in server.requests]
    journal = tmp_path / "Pendulum-v1/seed-0/transitions.jsonl"
    assert [each["episodes"] for each in result(tmp_path)["submissions"]] == [4, 2, 1, 5]
    assert result(tmp_path)["failures"]["no edit"] == 1
    assert ["8 episodes are left" in prompts[0], "t=199 obs=[" in prompts[0], "ZeroDivision" in prompts[1]] == [
        True
    ] * 3
    # It acts as its parent does, and its mean differs only because it played one episode in place of four.
    same = lines(journal)[2]
    assert same["child_metrics"]["value"] != same["parent_metrics"]["value"]
    assert same["child_metrics"]["combined_score"] == same["parent_metrics"]["combined_score"]

    # As after a kill between the last submission and its line in the journal.
    before, last = contents(tmp_path), lines(journal)[-1]
    journal.write_text("".join(journal.read_text().splitlines(keepends=True)[:-1]))
    journal.with_name("pending.jsonl").write_text(
        json.dumps({"attempt": 4, "reply": last["reply"], "prompt_bound": 0}) + "\n"
    )
    (tmp_path / "run.json").write_text(json.dumps(read(tmp_path / "run.json") | {"finished": False}))
    run(*command)
    after = contents(tmp_path)
    changed = {name for name in before | after if before.get(name) != after.get(name)}
    assert (changed - {"Pendulum-v1/seed-0/.state.json"}, len(server.requests)) == (set(), 4)  # that file has a time


def test_searches_become_training_data_without_core16_or_anything_hidden(tmp_path):
    out = tmp_path / "search"
    run(
        "policy", "tasks=[CartPole-v1,Pendulum-v1,Reacher-v5]", "scripted=true", "budget=24", "episodes=2", f"out={out}"
    )
    run("prepare", f"sources={out}", f"out={tmp_path / 'data'}")
    summary = read(tmp_path / "data/summary.json")
    assert (summary["read"], summary["dropped"]["held_out_task"]) == (33, 11)
    assert set(summary["tasks"]) == {"CartPole-v1", "Pendulum-v1"}

    shown = (out / "Pendulum-v1/seed-0/transitions.jsonl").read_text()
    training = lines(out / "Pendulum-v1/seed-0/submissions.jsonl")[0]["played"]["episodes"]
    hidden = [episode for row in lines(out / "Pendulum-v1/hidden.jsonl") for episode in row["played"]["episodes"]]
    assert all(f"return {episode['total']:.5g} " in shown for episode in training)
    assert not any(repr(episode["total"]) in shown or episode["glimpse"] for episode in hidden)
    assert not any(str(seed) in shown for seed in seeds("validation") + seeds("held_out"))


def dry_run_without(module, *overrides):
    script = f"import runpy, sys; sys.modules['{module}'] = None; runpy.run_module('eft', run_name='__main__')"
    command = [sys.executable, "-c", script, "policy", "scripted=true", "dry_run=true", *overrides]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize(("module", "tasks"), [("gymnasium", "core16"), ("Box2D", "BipedalWalker-v3")])
def test_a_missing_simulator_names_the_extra(module, tasks, tmp_path):
    (line,) = dry_run_without(module, f"tasks={tasks}", f"out={tmp_path}").stderr.splitlines()
    assert 'pip install ".[policy]"' in line


def test_the_other_environments_do_not_need_box2d(tmp_path):
    tasks = "tasks=[Acrobot-v1,Reacher-v5,roundabout-v0]"
    assert dry_run_without("Box2D", tasks, f"out={tmp_path}").returncode == 0


@pytest.mark.parametrize("override", ["start=short", "+start=short", "task_data.eplb=here", "+task_data.eplb=here"])
def test_the_settings_of_other_kinds_of_task_are_refused(override, tmp_path):
    with pytest.raises(UserError, match=r"unknown key|has no effect"):
        run("policy", "tasks=CartPole-v1", "scripted=true", "dry_run=true", override, f"out={tmp_path}")
