"""The manual's commands. All are checked against their stage's settings, and the walkthrough's are run."""

import re
import runpy
import shlex
from unittest import mock

import pytest

from eft import cli
from eft.cli.compose import load_config
from tests.helpers import ROOT, read, run

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
_SCRIPTS = {script: stage for stage, (script, _) in cli.STAGES.items()}


def commands(page):
    text = page.read_text()
    blocks = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)).splitlines()
    for line in blocks + [each for each in re.findall(r"`(eft \w+ \w+=[^`]+)`", text) if "NAME" not in each]:
        words = shlex.split(line, comments=True)
        if words[:1] == ["eft"]:
            yield words[1:]
        elif words[:2] == ["accelerate", "launch"]:
            place = next(place for place, word in enumerate(words) if word in _SCRIPTS or word in cli.STAGES)
            yield [_SCRIPTS.get(words[place], words[place]), *words[place + 1 :]]


@pytest.fixture
def own_conf(tmp_path, monkeypatch):
    """A working folder with the walkthrough's own model and experiment."""
    for text in re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/walkthrough.md").read_text(), re.DOTALL):
        if named := re.search(r"# (conf/[\w/]+\.yaml)", text):
            (tmp_path / named[1]).parent.mkdir(parents=True)
            (tmp_path / named[1]).write_text(text)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_every_command_in_the_manual_has_valid_settings(own_conf):
    found = [command for page in PAGES for command in commands(page)]
    assert {stage for stage, *_ in found} == set(cli.STAGES)
    for stage, *overrides in [*found, ["sft", "model=mine"]]:
        with mock.patch.object(cli, "run_stage") as run_stage:
            runpy.run_path(str(ROOT / cli.STAGES[stage][0]), run_name="__main__")
        load_config(stage, run_stage.call_args.args[1], overrides)


def test_the_walkthrough_runs_with_the_tiny_model(own_conf, small_data, capsys):
    (own_conf / "logs").symlink_to(small_data.parent / "logs")
    for stage, *overrides in commands(ROOT / "docs/walkthrough.md"):
        if stage != "pipeline":
            run(stage, *(re.sub(r"^model=.*", "model=tiny-qwen3.5", each) for each in overrides))
    assert "8, ZeRO-3" in capsys.readouterr().out
    assert [each["model"] for each in read(own_conf / "report/report.json")["runs"]][1] == "Finch-tiny-KTO"
    assert read(own_conf / "report/report.json")["comparisons"][0]["differences"] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
