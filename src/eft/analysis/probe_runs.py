"""Reads finished probes for a report, pools their folders, and makes sure that all answered the same prompts."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from eft.analysis.fairness import Difference, differing_terms
from eft.analysis.intervals import Floats
from eft.analysis.pooling import Entry, training_numbers
from eft.errors import UserError
from eft.models.checkpoints import ModelDescription
from eft.probe.outcomes import ProbeFile, PromptOutcomes
from eft.search.terms import Terms


@dataclass(frozen=True)
class ProbeRun:
    """The probes under one label: of one model, or of several trainings of one recipe."""

    label: str
    models: Sequence[ModelDescription]  # one for each training
    trainings: Sequence[Sequence[PromptOutcomes]]  # each in the same order
    versions: Mapping[str, str]  # by task
    recorded_terms: Terms
    periodic: bool

    @property
    def prompts(self) -> Sequence[PromptOutcomes]:
        return self.trainings[0]

    @property
    def terms(self) -> Terms:
        return self.recorded_terms | {"search": " or ".join(sorted({prompt.style for prompt in self.prompts}))}

    @property
    def contexts_felt(self) -> int:
        """How many prompts were refused, or replies cut off by the context."""
        return sum(reply.felt_the_context for each in self.trainings for prompt in each for reply in prompt.replies)

    def values(self, figure: Callable[[PromptOutcomes], float]) -> Floats:
        """A figure of each prompt, with a row for each training."""
        return np.array([[figure(prompt) for prompt in training] for training in self.trainings], dtype=np.float64)

    def only(self, keep: Callable[[PromptOutcomes], bool]) -> "ProbeRun":
        return replace(self, trainings=[list(filter(keep, training)) for training in self.trainings])


def load_probes(entry: Entry) -> ProbeRun:
    """Folders of one model add their prompts to each other's. Other trainings must have answered the same ones."""
    files = [ProbeFile.read(folder) for folder in entry.folders]
    parts = [_as_run(str(folder), file) for folder, file in zip(entry.folders, files, strict=True)]
    for first, second in combinations(parts, 2):
        _require_poolable(first, second)
    numbers = training_numbers(entry, [file.model for file in files])
    trainings: dict[int, dict[tuple[str, str], PromptOutcomes]] = defaultdict(dict)
    for part, number in zip(parts, numbers, strict=True):
        for prompt in part.prompts:
            if trainings[number].setdefault((prompt.task, prompt.prompt), prompt) is not prompt:
                raise UserError(
                    f"{part.label} repeats prompts that the same model answered in another folder of {entry.label}, "
                    "which must not count twice; for more replies, run one probe again with more prompts= or samples="
                )
    ordered = [[training[key] for key in sorted(training)] for training in trainings.values()]
    if any(_asked(training) != _asked(ordered[0]) for training in ordered):
        raise UserError(f"the folders of {entry.label} cannot be pooled: their models answered different prompts")
    return ProbeRun(
        label=entry.label,
        models=[files[numbers.index(number)].model for number in trainings],
        trainings=ordered,
        versions={task: version for part in parts for task, version in part.versions.items()},
        recorded_terms=files[0].terms,
        periodic=any(file.periodic for file in files),
    )


def _as_run(label: str, file: ProbeFile) -> ProbeRun:
    versions = {name: task.version for name, task in file.tasks.items()}
    return ProbeRun(label, [file.model], [file.prompts], versions, file.terms, file.periodic)


def _require_poolable(first: ProbeRun, second: ProbeRun) -> None:
    _require_same_versions(first, second)
    unequal = probe_differences(first, second, compared=())
    if first.versions.keys() != second.versions.keys():  # each task may have a style of its own
        unequal = [difference for difference in unequal if difference.term != "search"]
    if unequal:
        named = "; ".join(map(str, unequal))
        raise UserError(f"{first.label} and {second.label} cannot be pooled: they ran on unequal terms ({named})")


def probe_differences(base: ProbeRun, other: ProbeRun, compared: Sequence[str]) -> list[Difference]:
    return differing_terms(base.terms, other.terms, compared, bool(base.contexts_felt or other.contexts_felt))


def on_common_tasks(runs: Sequence[ProbeRun]) -> list[ProbeRun]:
    """The runs on the tasks that all of them have. There, they must have answered the same prompts."""
    tasks = set.intersection(*(set(run.versions) for run in runs))
    if not tasks:
        raise UserError("the runs have no task in common")
    base, *others = (run.only(lambda prompt: prompt.task in tasks) for run in runs)
    for other in others:
        _require_same_versions(base, other)
        if _asked(base.prompts) != _asked(other.prompts):
            raise UserError(
                f"{base.label} and {other.label} answered different prompts; probe both with the same parents=, "
                "prompts= and seed="
            )
    return [base, *others]


def _require_same_versions(first: ProbeRun, second: ProbeRun) -> None:
    for task in sorted(first.versions.keys() & second.versions.keys()):
        if first.versions[task] != second.versions[task]:
            raise UserError(f"{first.label} and {second.label} ran different versions of {task}")


def _asked(prompts: Sequence[PromptOutcomes]) -> list[tuple[str, str, str, float]]:
    """What was asked, in whichever style, and the scale that its gains are on."""
    return [(prompt.task, prompt.prompt, prompt.stage, prompt.room) for prompt in prompts]
