"""The ways to choose parents."""

import re

import pytest
from openevolve.database import Program

from eft.cli.compose import load_config
from eft.config import SearchConfig
from eft.errors import UserError
from eft.search.parents import puct
from eft.search.prompt_templates import _PLACEHOLDERS
from tests.helpers import ROOT, read, run
from tests.stand_in import mutate
from tests.test_search import search


def score(metrics):
    return metrics["combined_score"]


def test_independent_children_all_come_from_the_start_and_see_no_other(tmp_path):
    rows = search(tmp_path, "scripted=true", "search=independent", iterations=40)
    assert len({(row["parent_id"], row["user"]) for row in rows}) == 1
    assert len({row["child_code"] for row in rows}) > 20


def test_a_greedy_parent_is_the_best_so_far(tmp_path):
    rows = search(tmp_path, "scripted=true", "search=greedy", iterations=30)
    best = score(rows[0]["parent_metrics"])
    for row in rows:
        assert score(row["parent_metrics"]) == best
        best = max(best, score(row["child_metrics"]))
    assert len({row["parent_id"] for row in rows}) > 2


def test_puct_matches_a_hand_computation():
    overrides = ["search=puct", "search.at_once=2", "search.puct.states=5"]
    chooser = puct.Chooser(
        Program("0", "start", metrics={"combined_score": 1}), load_config("eval", SearchConfig, overrides).search, 0
    )

    def step(*groups):
        """Choose two parents, give each these children's scores, and return the parents' own."""
        parents = [chooser.choose(0).parent for _ in groups]
        for parent, group in zip(parents, groups, strict=True):
            for value in group:
                chooser.add(parent, value and Program(str(value), f"x = {value}", metrics={"combined_score": value}))
        return [score(parent.metrics) for parent in parents]

    assert step([4, 3, 2, None], [2.5, 4, None, None]) == [1, 1]
    # The third child of the first root is pruned, and the second's 4 is a copy.
    # Scale 4 − 2.5, T = 8, priors 5/15 to 1/15.
    chooser._prune()
    bonus = 1.5 * 3 / 15
    expected = [4 + 5 * bonus, 3 + 4 * bonus, 2.5 + 3 * bonus, 4 + 2 * bonus / 5, 4 + bonus / 5]
    assert list(chooser._scores().values()) == pytest.approx(expected)
    assert step([9, None], [None, None]) == [4, 3]
    # Next after the 9 comes its parent, with Q = 9, and it is passed over for a program of another line.
    assert step([], []) == [9, 3]


@pytest.mark.parametrize("name", ["independent", "greedy", "puct"])
def test_each_search_resumes_and_is_reported_against_the_papers(server, tmp_path, name):
    command = [f"search={name}", *server.overrides]
    whole = search(tmp_path / "whole", *command, iterations=24)
    server.requests.clear()
    server.answer = lambda body: mutate(body) if len(server.requests) < 19 else 401
    with pytest.raises(UserError, match="refused the key"):
        search(tmp_path / name, *command, iterations=24)
    server.answer = mutate
    assert search(tmp_path / name, *command, iterations=24) == whole
    search(tmp_path / "paper", *server.overrides, iterations=24)
    run("report", f"runs=[{tmp_path / 'paper'},{tmp_path / name}]", "compare=search", f"out={tmp_path / 'report'}")
    (comparison,) = read(tmp_path / "report/report.json")["comparisons"]
    assert (comparison["distinguishable"], f"islands and {name}" in comparison["verdict"]) == (False, True)


def test_the_manuals_own_chooser_is_one_file_and_one_config(tmp_path, monkeypatch):
    for text in re.findall(r"```(?:python|yaml)\n(.*?)```", (ROOT / "docs/search.md").read_text(), re.DOTALL):
        path = tmp_path / text.splitlines()[0].removeprefix("# ")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    monkeypatch.chdir(tmp_path)
    rows = search(tmp_path / "out", "scripted=true", "search=latest", iterations=12)
    working = [row["child_code"] for row in rows if "error" not in row["child_metrics"]]
    assert rows[-1]["parent_code"] in working[-2:]
    (tmp_path / "latest.py").write_text((tmp_path / "latest.py").read_text() + "\nEDITED = True")
    with pytest.raises(UserError, match="chooser was custom"):
        search(tmp_path / "out", "scripted=true", "search=latest", iterations=12)


@pytest.mark.parametrize(
    ("overrides", "error"),
    [(["search=greedy", "search.islands=3"], "it is for islands"), (["search.choose=best"], "greedy, independent")],
)
def test_a_setting_for_another_chooser_or_an_unknown_one_is_refused(tmp_path, overrides, error):
    with pytest.raises(UserError, match=error):
        search(tmp_path, "scripted=true", *overrides)


@pytest.mark.parametrize(
    ("name", "content", "error"),
    [
        ("diff_user.txt", b"{current_program} {nope}", "{nope} is not one of metrics"),
        ("top_program.txt", b'Answer as {"a": 1}', "write a plain brace twice"),
        ("inspiration_program.txt", b"{score", "inspiration_program.txt is not a usable template"),
        ("diff_user.txt", b"caf\xe9", "utf-8"),
        ("diff-user.txt", b"{current_program}", "would not be used"),
    ],
)
def test_a_faulty_template_is_refused_before_the_search(tmp_path, name, content, error):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=error):
        search(tmp_path / "out", "scripted=true", f"search.templates={tmp_path}", "dry_run=true")


def test_own_templates_may_use_every_placeholder_and_be_saved_on_windows(tmp_path):
    for name, placeholders in _PLACEHOLDERS.items():
        text = f"{name}:\r\n" + " ".join(f"{{{placeholder}}}" for placeholder in placeholders.split())
        if name.endswith("_user"):
            text += "\r\n# Current Program\r\n```python\r\n{current_program}\r\n```\r\n\r\n# Task\r\nSEARCH"
        (tmp_path / f"{name}.txt").write_bytes(text.encode("utf-8-sig"))
    overrides = ["scripted=true", f"search.templates={tmp_path}", "search.mode=mixed", "search.top_programs=1"]
    prompts = [row["user"] for row in search(tmp_path / "out", *overrides, iterations=24)]
    assert {prompt.partition(":\n")[0] for prompt in prompts} == {"diff_user", "full_rewrite_user"}
    assert [name for name in _PLACEHOLDERS if f"{name}:\n" not in "".join(prompts)] == []
