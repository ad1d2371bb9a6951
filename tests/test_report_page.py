"""The report as a browser shows it, for searches and policies whose every attempt is known."""

import re
from urllib.parse import unquote

import gymnasium
import numpy as np
import pytest
from PIL import Image

from eft.analysis import details
from eft.errors import UserError
from eft.identity import digest
from eft.tasks.gym.arena import seeds
from tests.browser import CHROMIUM, Browser
from tests.helpers import edit, own_task, read, run
from tests.stand_in import StandIn, is_trivial

HOSTILE = "</pre></svg><script>document.title='hacked'</script><img src=x onerror=\"document.title='hacked'\">"
LABELS = ["$<b>base$", "Finch-9B-KTO_trained-on-371-tasks_lr-1e-5_checkpoint-1200", 'the same "model" with a long name']
SEEDS = 3
ATTEMPTS = 6
SOLVER = f"import scipy.optimize as so\n\ndef run():  # {HOSTILE}\n    return so.brentq(lambda x: x - 3, 0, 9)"


def returning(value):
    return f"def run():\n    return {value}"


def scripted_reply(model, task, seed, attempt):
    """The base never improves. Finch fails on `toy` twice, regresses, improves, and gains more at the very end."""
    if task != "toy":
        return f"No idea. {HOSTILE}"
    if model == "base":
        return f"```python\n{returning(0.5)}\n```"
    programs = [returning("nowhere"), returning("1 / 0"), returning(0.5), returning(2), SOLVER, returning(4 + seed)]
    return f"```python\n{programs[attempt - 1] if seed or attempt < ATTEMPTS else SOLVER}\n```"


@pytest.fixture(scope="module")
def searches(tmp_path_factory):
    folder = tmp_path_factory.mktemp("searches")
    toy = own_task(folder / "toy", returning(1))
    places = {
        int(digest(f"{task}/seed-{seed}", attempt), 16) % 2**31: (task, seed, attempt)
        for task in ("toy", "circle_packing_26")
        for seed in range(SEEDS)
        for attempt in range(1, ATTEMPTS + 1)
    }
    settings = [f"tasks=[{toy},circle_packing_26]", "search=greedy", "start=short", "search.mode=rewrite"]
    settings += ["search.at_once=1", f"seeds={SEEDS}", f"iterations={ATTEMPTS}"]
    with StandIn() as server:
        for model in ("base", "finch"):
            server.answer = lambda body, model=model: {
                "content": "Yes." if is_trivial(body) else scripted_reply(model, *places[body["seed"]])
            }
            run("eval", *settings, *server.overrides, f"out={folder / model}")
    runs = f"runs=[{folder / 'base'},{folder / 'finch'},{folder / 'finch'}]"
    run("report", runs, f"labels={LABELS}", "num_tasks=[0,5,371]", f"out={folder / 'report'}")
    return folder


@pytest.fixture(scope="module")
def policies(tmp_path_factory):
    """A model that improves its policy and then breaks it, a script, and a fixed policy that fails."""
    folder = tmp_path_factory.mktemp("policies")
    (folder / "bad.py").write_text(f"raise ValueError({HOSTILE!r})")
    settings = ["tasks=[CartPole-v1,MiniGrid-FourRooms-v0]", "budget=3", "seeds=1"]
    balance = "class Policy:\n def __init__(self, *_): pass\n def reset(self, _): pass\n def act(self, obs):\n  "
    balance += "return int(obs[2] + obs[3] > 0)"
    with StandIn() as server:
        server.answer = lambda body: {
            "content": f"```python\n{balance if '2 episodes are left' in str(body) else 'raise KeyError'}\n```"
        }
        overrides = ["episodes=1", "search.mode=rewrite", *server.overrides]
        run("policy", *settings, *overrides, f"out={folder / 'model'}")
    run("policy", *settings, f"program={folder / 'bad.py'}", f"out={folder / 'bad'}")
    runs = f"runs=[{folder / 'bad'},{folder / 'model'},{folder / 'model'}]"
    run("report", runs, f"labels={LABELS}", f"out={folder / 'report'}")
    return folder


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if not CHROMIUM:
        pytest.skip("it needs Chromium")
    with Browser(tmp_path_factory.mktemp("profile")) as started:
        yield started


@pytest.fixture
def page(browser, searches):
    browser.open(searches / "report/index.html", 1024)
    return browser


@pytest.fixture
def policy_page(browser, policies):
    browser.open(policies / "report/index.html", 1024)
    return browser


def table(browser, title):
    """The table under the heading that begins so, by row and column."""
    headings = f"[...document.querySelectorAll('h2')].filter(h => h.innerText.startsWith({title!r}))"
    (rows,) = browser.value(f"""{headings}.map(h => {{
        while (!h.matches(".scroll")) h = h.nextElementSibling;
        return [...h.querySelectorAll("tr")].map(row => [...row.cells].map(cell => cell.textContent));
    }})""")
    return [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]


def points(path):
    return np.array(re.findall(r"(-?[\d.]+),(-?[\d.]+)", path), float)


def test_the_band_of_the_last_attempt_has_a_width(page):
    band = points(page.each("#charts .band.run-1", "e.getAttribute('d')")[0])
    # The seeds differ only at the last attempt, so the band is highest and lowest there.
    top = band[band[:, 1] == band[:, 1].min()]
    assert np.ptp(top[:, 0]) > 3
    assert top[:, 0].max() == 100
    assert np.ptp(band[:, 1]) > 50


def test_the_whole_best_program_is_selected_by_one_click_and_has_a_file(page, searches):
    best = (searches / "finch/toy/seed-2/best.py").read_text()
    assert best == returning(6)
    program = "document.querySelectorAll('pre.program')[1]"
    place = page.value(
        f"{program}.scrollIntoView(), (({{x, y}}) => ({{x: x + 20, y: y + 20}}))({program}.getBoundingClientRect())"
    )
    for kind in ("mousePressed", "mouseReleased"):
        page.call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **place)
    assert page.value("getSelection().toString()") == best
    (copy,) = (searches / "report/programs/toy").glob("2-*/best.py")
    assert copy.read_text() == best


def test_failures_are_shown_by_task_and_reason_with_examples(page, searches):
    toy, circles = table(page, "Invalid attempts, by task")
    assert (toy[LABELS[0]], toy[LABELS[1]]) == ("none", "33%, most often NameError")
    assert circles[LABELS[1]] == "100%, most often no edit"
    failures = read(searches / "report/report.json")["tasks"]["toy"]["runs"][LABELS[1]]["failures"]
    assert failures == {"NameError": 3, "ZeroDivisionError": 3}
    shown = page.each(".found", "e.innerText")
    assert re.search(
        r"ZeroDivisionError: 3\s+For example, seed 0, attempt 2:.*by zero.*\+    return 1 / 0", shown[1], re.S
    )
    assert f"No idea. {HOSTILE}" in shown[-1]


def test_the_family_tree_has_each_attempt_under_its_parent(page):
    drawn = page.each(
        ".found.run-1 .tree", "[...e.querySelectorAll('path')].map(p => [p.className.baseVal, p.getAttribute('d')])"
    )
    paths = {name: points(path) for name, path in drawn[0]}
    levels = sorted(set(paths["edges"][:, 1]))

    def attempts(name):
        return [(int(x * ATTEMPTS / 100 + 0.5), levels.index(y)) for x, y in paths[name]]

    assert attempts("dots invalid") == [(1, 1), (2, 1)]
    assert attempts("dots reg") == [(3, 1)]
    assert attempts("lineage") == [(0, 0), (4, 1), (5, 2), (6, 3)]
    assert [attempt for attempt, _ in attempts("edges")[::2]] == [0, 0, 0, 0, 4, 5]


def test_the_best_value_is_drawn_against_tokens_too(page):
    by_attempts, _, by_tokens, _, *_ = page.each(
        "#charts figure", "[e.innerText, e.querySelectorAll('path')[5]?.getAttribute('d')]"
    )
    assert "reply tokens" in by_tokens[0]
    assert "100" in by_tokens[0].split()  # every reply has 20, so the two lines have one shape
    assert by_tokens[1] == by_attempts[1]
    assert len(set(points(by_tokens[1])[:, 1])) == 4


def test_what_a_model_brought_in_is_counted_with_how_often_it_improved(page):
    expected = {LABELS[0]: "–", LABELS[1]: "3 of 3, on 1 task", LABELS[2]: "3 of 3, on 1 task"}
    assert table(page, "The libraries") == [{"library": "scipy"} | expected]
    assert table(page, "The routines") == [{"routine": "scipy.optimize.brentq"} | expected]


def test_seeds_are_counted_and_their_agreeing_is_not_shown_as_certainty(page):
    toy, _ = table(page, "Best value in")
    assert toy[f"{LABELS[0]} (3 seeds)"] == "1 (all 3 alike)"
    assert toy[f"{LABELS[1]} (3 seeds)"] == "4.66667 ± 3.8"  # of 3, 5 and 6
    assert not re.search(r"± 0(?![.\d])|differ in the model", page.value("document.body.innerText"), re.I)


def test_the_words_are_explained_and_every_file_is_linked(browser, searches, policies):
    explained = ""
    for folder in (policies / "report", searches / "report"):
        browser.open(folder / "index.html", 1024)
        explained += " ".join(browser.each("dt", "e.innerText"))
        links = {unquote(link) for link in browser.each("a", "e.getAttribute('href')")}
        files = {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}
        assert {link for link in links if link[0] != "#"} == files - {"index.html", "run.json", ".lock"}
        assert all(browser.each(link, "1") for link in links if link[0] == "#")
    assert "figures/solutions/circle_packing_26.pdf" in links
    words = ["Imp", "NC", "Reg", "IQM", "rank score", "synthesis", "parametric", "rollback", "retest"]
    assert all(word in explained for word in words)


def test_the_leaderboard_has_a_row_per_agent_and_the_random_policy_is_on_every_task(policy_page, policies):
    board = table(policy_page, "Leaderboard")
    assert len(board) == 4 + 2 + 3  # the published agents, the random and the starter policy, and the runs
    assert {row["MiniGrid-FourRooms-v0"] for row in board if row["agent"] == LABELS[0]} == {"failed"}
    assert sorted(policy_page.each("tr.own th", "e.textContent")) == sorted(LABELS)
    random = [result["random"] for result in read(policies / "model/results.json")["results"]]
    assert [float(row["random policy"]) for row in table(policy_page, "Held-out return")] == pytest.approx(random, 1e-5)


def test_each_return_and_each_count_of_improvements_names_its_episodes(policy_page, policies):
    found = read(policies / "model/results.json")["results"][0]
    chosen = found["submissions"][found["selected"]]
    row = table(policy_page, "The chosen policies")[1]
    expected = [chosen["training_mean"], chosen["validation_mean"], found["held_out_mean"]]
    assert [float(row[pool]) for pool in ("training", "validation", "held-out")] == pytest.approx(expected, 1e-4)
    shown = policy_page.each(".found", "e.innerText")[1]
    assert f"held-out return {found['held_out_mean']:.6g}" in shown
    assert f"Attempt 1: training return {chosen['training_mean']:.6g}" in shown
    headings = policy_page.each("h2", "e.innerText")
    assert "As a mutation operator, by training return" in headings
    assert "Kinds of edit, and in brackets how many improved the validation return" in headings
    assert sum(heading.startswith("Best validation return so far against") for heading in headings) == 2


def test_frames_show_the_chosen_policys_episode(policy_page, policies, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setenv("SDL_AUDIODRIVER", "dummy")
    frames = {int(path.stem): path for path in sorted((policies / "model/CartPole-v1/seed-0/frames").iterdir())}
    assert policy_page.each(".task:first-of-type .found.run-1 .frames img", "e.naturalWidth") == [240] * len(frames)
    with gymnasium.make("CartPole-v1", render_mode="rgb_array") as env:
        observation, _ = env.reset(seed=seeds("training")[0])
        pictures = {0: env.render()}
        ended = False
        step = 0
        while not ended:
            observation, _, *ends, _ = env.step(int(observation[2] + observation[3] > 0))
            step += 1
            ended = any(ends)
        pictures[step] = env.render()
    assert (min(frames), max(frames), 5 <= len(frames) <= 9) == (0, step, True)
    small = {step: np.array(Image.fromarray(each).resize((240, 160)), float) for step, each in pictures.items()}
    for step in small:
        saved = np.array(Image.open(frames[step]), float)
        assert min(small, key=lambda other: np.abs(small[other] - saved).sum()) == step


@pytest.mark.parametrize("width", [390, 1024, 1920])
@pytest.mark.parametrize("kind", ["searches", "policies"])
def test_everything_fits_and_can_be_read_and_text_stays_text(browser, request, kind, width):
    browser.open(request.getfixturevalue(kind) / "report/index.html", width)
    assert browser.value("document.documentElement.scrollWidth") == width
    assert not any(browser.each(".scroll", "e.scrollWidth > e.clientWidth"))
    outside = f"e.getBoundingClientRect().left < 0 || e.getBoundingClientRect().right > {width}"
    assert not any(browser.each("td, .x, .y, img, .legend li", outside))
    assert min(browser.each("body *", "parseFloat(getComputedStyle(e).fontSize)")) >= 12
    assert min(browser.each(".x, .y", "e.getBoundingClientRect().height")) >= 12
    assert min(browser.each(".plot", "e.clientWidth")) > 200
    assert all(browser.each("img", "e.naturalWidth > 0 && e.src.startsWith('data:')"))
    assert (browser.value("document.title"), browser.each("script, b b", "1")) == ("Evaluation report", [])
    assert HOSTILE in browser.value("document.body.innerText")
    assert browser.value("performance.getEntriesByType('resource').length") == 0


def test_the_theme_follows_the_readers(browser, searches):
    def brightness(dark):
        browser.open(searches / "report/index.html", 1024, dark)
        colours = browser.each("body", "[getComputedStyle(e).backgroundColor, getComputedStyle(e).color]")[0]
        colours += browser.each("path.lineage", "getComputedStyle(e).stroke")[:1]
        return [np.mean(list(map(int, re.findall(r"\d+", colour)))) > 128 for colour in colours]

    assert brightness(dark=False) == [True, False, False]
    assert brightness(dark=True) == [False, True, True]


def test_a_full_page_keeps_the_files_and_a_new_report_removes_only_its_own(searches, tmp_path, monkeypatch):
    monkeypatch.setattr(details, "_FOR_PROGRAMS_AND_FRAMES", 100)
    monkeypatch.setattr(details, "_FOR_EDITS", 500)
    run("report", f"runs={searches / 'finch'}", "labels=['../[old]']", f"out={tmp_path}")
    text = (tmp_path / "index.html").read_text()
    assert [text.count(part) for part in ('class="program"', "too large for this page", "no room for the")] == [1, 1, 1]
    assert len(list(tmp_path.glob("programs/*/*/best.py"))) == 2
    (tmp_path / "figures/mine.svg").touch()
    run("report", f"runs={searches / 'base'}", f"out={tmp_path}")
    assert {path.parent.name for path in tmp_path.glob("programs/*/*/best.py")} == {"1-base"}
    assert (tmp_path / "figures/mine.svg").exists()


def test_an_unfinished_run_is_drawn_and_marked_and_gets_no_verdict(server, tmp_path):
    settings = [f"tasks={own_task(tmp_path / 'toy', returning(1))}", "seeds=[4,9]", "iterations=6", "search.at_once=1"]
    run("eval", *settings, "scripted=true", f"out={tmp_path / 'whole'}")
    server.answer = lambda _: {"content": edit("    return 1", "    return 7")} if len(server.requests) < 7 else 401
    with pytest.raises(UserError):
        run("eval", *settings, *server.overrides, f"out={tmp_path / 'part'}")
    journal = tmp_path / "part/toy/seed-4/transitions.jsonl"
    journal.write_bytes(journal.read_bytes() + b'{"eft_transition": 2, "task": "to')
    run("report", f"runs=[{tmp_path / 'whole'},{tmp_path / 'part'}]", f"out={tmp_path / 'report'}")
    report = read(tmp_path / "report/report.json")
    (comparison,) = report["comparisons"]
    assert (comparison["distinguishable"], comparison["p_value"], comparison["outlook"]) == (None, None, "")
    part = report["tasks"]["toy"]["runs"]["part"]
    assert (part["values"], part["seeds"]) == ([7, 7], [4, 9])
    text = (tmp_path / "report/index.html").read_text()
    assert all(each in text for each in ("part is unfinished", "part (2 seeds, unfinished)", "No verdict", "return 7"))
