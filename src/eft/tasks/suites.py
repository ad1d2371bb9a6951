"""Turns `tasks=` into tasks: names, suites, tasks of open-galapagos, Gymnasium ids and folders."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from eft.config import TaskSources
from eft.errors import UserError
from eft.tasks import galapagos
from eft.tasks.card import CARD, Card
from eft.tasks.card_source import CardSource
from eft.tasks.family import Family, Variant
from eft.tasks.gym import environments
from eft.tasks.held_out import held_out_by_name
from eft.tasks.task import Task
from eft.tasks.upstream import Upstream, is_upstream, third_party_task

_CATALOG = Path(__file__).with_name("catalog")
_NOT_IN_THE_PAPER = "circle_packing_32"  # it is used for test-time RL only
# The small study is judged on these, so they are in no suite that is trained on.
_OF_THE_STUDY = """
    demand_forecast fastest_descent low_pass_filter pid_control portfolio quantizer stock_keeping tardiness
""".split()


@cache
def built_in() -> dict[str, Family]:
    """Each task's family, by the task's name."""
    families = (Family.read(path.parent) for path in sorted(_CATALOG.glob("*/task.yaml")))
    return {name: family for family in families for name in family.tasks}


@cache
def suites() -> dict[str, list[str]]:
    paper = [name for name in built_in() if held_out_by_name(name) and name != _NOT_IN_THE_PAPER]
    return {
        "paper": paper,
        "offline": [name for name in paper if (data := built_in()[name].data) is None or data.packaged],
        "training": [name for name in built_in() if not held_out_by_name(name) and name not in _OF_THE_STUDY],
        "study": _OF_THE_STUDY,
        **environments.catalog()["suites"],
    }


def expand(names: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(member for name in names for member in suites().get(name, [name])))


@dataclass(frozen=True)
class FamilySource:
    """A task in our own layout, as an entry of `tasks=`."""

    name: str
    family: Family
    cards: bool  # whether to read the card of its `upstream` folder

    def lacks(self, sources: TaskSources, gpu: bool) -> str | None:
        return self.family.lacks(self.name, sources.task_data)

    def task(self, sources: TaskSources) -> Task:
        return _build(self.name, self.family, sources, self.cards)


def resolve(names: Sequence[str], sources: TaskSources, gpu: bool = False, cards: bool = True) -> list[Task]:
    """Every task, ready to run. Otherwise one error names all that is lacking.

    `gpu` is whether candidates may have one. Without `cards`, a folder's card is not read, as in format 1.
    """
    if unknown := sorted(sources.upstream.keys() - built_in().keys()):
        raise UserError(f"upstream.{unknown[0]} is not a built-in task")
    wanted = [each for name in expand(names) for each in _find(name, sources, gpu, cards)]
    lacking: dict[str, list[str]] = {}
    for each in wanted:
        if not isinstance(each, Task) and (lack := each.lacks(sources, gpu)):
            lacking.setdefault(lack, []).append(each.name)
    if lacking:
        lacks = "; ".join(f"for {', '.join(names)}, {lack}" for lack, names in lacking.items())
        raise UserError(f"not every task is ready (tasks=offline needs no data). Lacking: {lacks}")
    tasks: dict[str, Task] = {}
    for task in (each if isinstance(each, Task) else each.task(sources) for each in wanted):
        if tasks.setdefault(task.name, task).version != task.version:
            raise UserError(f"two different tasks are named {task.name}; rename one")
    _refuse_settings_for_other_tasks(list(tasks.values()), sources)
    return list(tasks.values())


def is_packaged(name: str) -> bool:
    """Whether an entry of `tasks=` chooses from open-galapagos. A task's folder at that very path comes first."""
    return galapagos.is_choice(name) and not (is_upstream(Path(name)) or Path(name, "task.yaml").is_file())


def packaged(choice: str) -> list[CardSource]:
    """The tasks of open-galapagos that match a choice, whether or not they are ready or held out."""
    return [_card_source(card, packaged=True) for card in galapagos.chosen_cards(choice)]


def chosen_in_bulk(names: Sequence[str]) -> set[str]:
    """The tasks of open-galapagos that these entries match, and that none of them names outright."""
    choices = [name for name in names if is_packaged(name)]
    matched = {each.name for choice in choices for each in packaged(choice)}
    return matched - {each.name for choice in choices if galapagos.is_one_task(choice) for each in packaged(choice)}


def _card_source(card: Card, packaged: bool) -> CardSource:
    # Ours of the same name has another statement and verifier, so results must not mix.
    name = f"{galapagos.SUITE}_{card.name}" if packaged and card.name in built_in() else card.name
    return CardSource(name, card, built_in()["frontier_cs_263"], packaged)


def _ready_for_training(choice: str, sources: TaskSources, gpu: bool) -> list[CardSource]:
    training = [each for each in packaged(choice) if not held_out_by_name(each.name)]
    if not training:
        raise UserError(f"{choice} matches only held-out tasks; to run one, give its whole name")
    ready = [each for each in training if not each.lacks(sources, gpu)]
    if not ready:
        first = training[0]
        raise UserError(f"no task of {choice} is ready; {first.name} lacks {first.lacks(sources, gpu)}")
    return ready


def _refuse_settings_for_other_tasks(tasks: Sequence[Task], sources: TaskSources) -> None:
    if absent := sorted(sources.upstream.keys() - {task.name for task in tasks}):
        raise UserError(f"upstream.{absent[0]} has no effect, since that is not among the tasks")
    if sources.python and not any(task.third_party or task.takes_python for task in tasks):
        raise UserError("python= has no effect here: it is for your own Python tasks and a third party's evaluators")
    # A folder that began in format 1 has metric=mean, whatever its tasks.
    if sources.metric not in (None, "mean") and not any(task.third_party for task in tasks):
        raise UserError(
            "metric= has no effect here: it is for a third party's evaluator, and none of these tasks has one"
        )


def resolve_one(name: str, sources: TaskSources, gpu: bool = False, cards: bool = True) -> Task:
    task, *others = resolve([name], sources, gpu, cards)
    if others:
        raise UserError(f"task={name} names {len(others) + 1} tasks; choose one")
    return task


def _find(name: str, sources: TaskSources, gpu: bool, cards: bool) -> Sequence[Task | FamilySource | CardSource]:
    folder = Path(name).expanduser()
    if name in built_in():
        return [FamilySource(name, built_in()[name], cards)]
    if is_packaged(name):
        return packaged(name) if galapagos.is_one_task(name) else _ready_for_training(name, sources, gpu)
    if (folder / "task.yaml").is_file():
        family = Family.read(folder)
        return [FamilySource(member, family, cards) for member in family.tasks]
    if cards and (folder / CARD).is_file():
        return [_card_source(Card.read(folder), packaged=False)]
    if (folder / "statement.txt").is_file():
        return [_frontier_cs_problem(folder.resolve())]
    if is_upstream(folder):
        return [third_party_task(folder, sources)]
    if environments.is_environment(name):
        return [environments.policy_task(name)]
    close = difflib.get_close_matches(name, [*expand([*suites(), *built_in()]), *suites(), galapagos.SUITE], n=3)
    if galapagos.is_one_task(f"{galapagos.SUITE}/{name}"):
        close = [f"{galapagos.SUITE}/{name}", *close]
    hint = f"did you mean {' or '.join(close)}?" if close else "`eft tasks` lists them"
    raise UserError(f"{name!r} is not a task, a suite, a Gymnasium id or a task folder; {hint}")


def _build(name: str, family: Family, sources: TaskSources, cards: bool) -> Task:
    variant = family.tasks[name]
    try:
        files = family.data.files(sources.task_data, variant.params) if family.data else []
    except UserError as error:
        raise UserError(f"{name} lacks {error}") from None
    upstream = None
    if folder := sources.upstream.get(name):
        upstream = Upstream.of_card(Card.read(folder)) if cards and (folder / CARD).is_file() else Upstream.read(folder)
    return family.task(name, variant, files, upstream, sources)


def _frontier_cs_problem(folder: Path) -> Task:
    family = Family.read(_CATALOG / "frontier_cs")
    assert family.data is not None
    files = [path for pattern in family.data.patterns for path in sorted(folder.glob(pattern.format(problem=".")))]
    name = f"frontier_cs_{folder.name}" if folder.name.isdigit() else folder.name
    return family.task(name, Variant(params={"problem": folder.name}), files)
