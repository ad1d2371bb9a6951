"""Works out the numbers of a report on probes, as report.json holds them. The first run is the base."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean

from eft.analysis.fairness import Difference, check_compared, unequal_terms_verdict
from eft.analysis.intervals import LEVEL, Estimate
from eft.analysis.probe_intervals import PromptDesign, best_of
from eft.analysis.probe_runs import ProbeRun, on_common_tasks, probe_differences
from eft.probe.outcomes import PromptOutcomes
from eft.runs import FORMAT
from eft.search.fixed_prompts import STAGES
from eft.search.terms import Terms
from eft.tasks.held_out import held_out_by_name


@dataclass(frozen=True)
class MainFigures:
    """Over all replies, invalid ones included. In a comparison, each is the other run's less the base's."""

    valid: Estimate
    imp: Estimate
    gain: Estimate
    root_gain: Estimate


@dataclass(frozen=True)
class ProbeSummary:
    label: str
    model: str
    trainings: int
    replies: int
    terms: Terms
    overall: MainFigures
    best_of: dict[int, Estimate]  # the expected gain of the best of so many replies
    duplicates: Estimate
    tokens_per_imp: Estimate | None
    by_task: dict[str, MainFigures]
    by_stage: dict[str, MainFigures]
    failures: dict[str, int]  # by reason, the commonest first


@dataclass(frozen=True)
class ProbeComparison:
    base: str
    other: str
    overall: MainFigures
    best_of: dict[int, Estimate]
    on_new_tasks: MainFigures  # with intervals that take the tasks as a sample too
    by_task: dict[str, MainFigures]
    by_stage: dict[str, MainFigures]
    prompts_won: int  # on which the other run's mean gain is the higher
    prompts_lost: int
    differences: list[Difference]
    p_value: float | None  # of the root gain; None on unequal terms, as is the next
    distinguishable: bool | None
    verdict: str


@dataclass(frozen=True)
class ProbeReport:
    runs: list[ProbeSummary]
    comparisons: list[ProbeComparison]
    prompts: dict[str, int]  # by task
    warnings: list[str]
    notes: list[str]
    kind: str = "probe"
    format: int = FORMAT


def compare_probes(probes: Sequence[ProbeRun], compared: Sequence[str]) -> ProbeReport:
    """`compared` names the terms that may differ."""
    runs = on_common_tasks(probes)
    check_compared(compared, [run.terms for run in runs])
    base, *others = runs
    prompts = dict(Counter(prompt.task for prompt in base.prompts))
    notes = []
    if left_out := sorted({task for run in runs for task in run.versions} - prompts.keys()):
        notes.append(f"Left out, since not every run has them: {', '.join(left_out)}.")
    return ProbeReport(
        runs=[_summary(run) for run in runs],
        comparisons=[_comparison(base, run, compared, len(others)) for run in others],
        prompts=prompts,
        warnings=[warning for run in runs for warning in _warnings(run, list(prompts))],
        notes=notes,
    )


def valid_share(prompt: PromptOutcomes) -> float:
    return fmean(reply.outcome != "invalid" for reply in prompt.replies)


def imp_share(prompt: PromptOutcomes) -> float:
    return fmean(reply.outcome == "imp" for reply in prompt.replies)


def expected_gain(prompt: PromptOutcomes, k: int = 1) -> float:
    """That of the best of k replies."""
    return best_of([reply.scaled_gain for reply in prompt.replies], k)


def root_gain(prompt: PromptOutcomes) -> float:
    """What a verdict rests on. Larger gains still count for more, but a few lucky ones add far less noise."""
    return fmean(math.sqrt(reply.scaled_gain) for reply in prompt.replies)


def _duplicate_share(prompt: PromptOutcomes) -> float:
    return fmean(reply.duplicate for reply in prompt.replies)


def _reply_tokens(prompt: PromptOutcomes) -> float:
    return fmean(reply.completion_tokens or 0 for reply in prompt.replies)


def _design(run: ProbeRun) -> PromptDesign:
    return PromptDesign([prompt.task for prompt in run.prompts])


def _ks(*runs: ProbeRun) -> list[int]:
    """The powers of two below the number of samples, and that number."""
    samples = min(len(run.prompts[0].replies) for run in runs)
    return sorted({*(2**power for power in range(samples.bit_length())), samples})


def _figures(run: ProbeRun) -> MainFigures:
    design = _design(run)
    return MainFigures(
        valid=design.share(run.values(valid_share)),
        imp=design.share(run.values(imp_share)),
        gain=design.amount(run.values(expected_gain)),
        root_gain=design.amount(run.values(root_gain)),
    )


def _difference(base: ProbeRun, other: ProbeRun, figure: Callable[[PromptOutcomes], float]) -> Estimate:
    return _design(base).difference(base.values(figure), other.values(figure))


def _paired_figures(base: ProbeRun, other: ProbeRun, on_new_tasks: bool = False) -> MainFigures:
    design = _design(base)
    difference = design.difference_on_new_tasks if on_new_tasks else design.difference
    figures = (valid_share, imp_share, expected_gain, root_gain)
    return MainFigures(*(difference(base.values(figure), other.values(figure)) for figure in figures))


def _by(field: str, figures: Callable[..., MainFigures], *runs: ProbeRun) -> dict[str, MainFigures]:
    """The figures of the runs on each task, or at each stage."""

    def has(name: str, prompt: PromptOutcomes) -> bool:
        return bool(getattr(prompt, field) == name)

    present = {getattr(prompt, field) for prompt in runs[0].prompts}
    names = [stage for stage in STAGES if stage in present] if field == "stage" else sorted(present)
    return {name: figures(*(run.only(partial(has, name)) for run in runs)) for name in names}


def _summary(run: ProbeRun) -> ProbeSummary:
    design = _design(run)
    replies = [reply for training in run.trainings for prompt in training for reply in prompt.replies]
    return ProbeSummary(
        label=run.label,
        model=run.models[0].name,
        trainings=len(run.trainings),
        replies=len(replies),
        terms=run.terms,
        overall=_figures(run),
        best_of={k: design.amount(run.values(partial(expected_gain, k=k))) for k in _ks(run)},
        duplicates=design.share(run.values(_duplicate_share)),
        tokens_per_imp=design.ratio(run.values(_reply_tokens), run.values(imp_share)),
        by_task=_by("task", _figures, run),
        by_stage=_by("stage", _figures, run),
        failures=dict(Counter(reply.failure for reply in replies if reply.failure).most_common()),
    )


def _comparison(base: ProbeRun, other: ProbeRun, compared: Sequence[str], comparisons: int) -> ProbeComparison:
    """The p-value is corrected for the number of `comparisons`."""
    on_new_tasks = _paired_figures(base, other, on_new_tasks=True)
    differences = probe_differences(base, other, compared)
    p_value = None
    distinguishable = None
    if all(difference.intended for difference in differences):
        p_value = min(_design(base).p_value(base.values(root_gain), other.values(root_gain)) * comparisons, 1.0)
        distinguishable = p_value < 1 - LEVEL
        verdict = _verdict(base, other, p_value, on_new_tasks, differences)
    else:
        verdict = unequal_terms_verdict(base.label, other.label, differences)
    return ProbeComparison(
        base=base.label,
        other=other.label,
        overall=_paired_figures(base, other),
        best_of={k: _difference(base, other, partial(expected_gain, k=k)) for k in _ks(base, other)},
        on_new_tasks=on_new_tasks,
        by_task=_by("task", _paired_figures, base, other),
        by_stage=_by("stage", _paired_figures, base, other),
        prompts_won=_prompts_won(other, base),
        prompts_lost=_prompts_won(base, other),
        differences=differences,
        p_value=p_value,
        distinguishable=distinguishable,
        verdict=verdict,
    )


def _prompts_won(run: ProbeRun, rival: ProbeRun) -> int:
    """On how many prompts the run gained more, as an average over the pairs of their trainings.

    Both sides get equally many replies. Gains are skewed, so a mean of more replies would usually be the higher.
    """
    samples = min(len(prompt.replies) for each in (run, rival) for prompt in each.prompts)

    def gain(prompt: PromptOutcomes) -> float:
        return sum(reply.scaled_gain for reply in prompt.replies[:samples])

    wins = [int((own > others).sum()) for own in run.values(gain) for others in rival.values(gain)]
    return round(sum(wins) / len(wins))


def _verdict(
    base: ProbeRun, other: ProbeRun, p_value: float, on_new_tasks: MainFigures, differences: Sequence[Difference]
) -> str:
    lead = on_new_tasks.root_gain
    if p_value < 1 - LEVEL:
        sentences = [
            f"{other.label} proposes {'better' if lead.value > 0 else 'worse'} than {base.label} on these tasks, by "
            f"more than noise explains (p = {p_value:.2g}, by the root gain)."
        ]
        if lead.value * on_new_tasks.gain.value < 0:
            sentences.append("The mean gain points the other way: one gains more often, and the other by more.")
        if lead.low is None or lead.high is None or lead.low <= 0 <= lead.high:
            sentences.append("The tasks are too few, or differ too much, to say so of other tasks.")
    else:
        sentences = [
            f"The difference between {other.label} and {base.label} is not distinguishable from noise "
            f"(p = {p_value:.2g}, by the root gain)."
        ]
    if pooled := [f"{len(run.trainings)} trainings of {run.label}" for run in (base, other) if len(run.trainings) > 1]:
        sentences.append(f"The noise includes that of {' and '.join(pooled)}.")
    if differences:
        sentences.append(
            f"What is compared, for {base.label} and {other.label}, is {'; '.join(map(str, differences))}."
        )
    return " ".join(sentences)


def _warnings(run: ProbeRun, tasks: Sequence[str]) -> list[str]:
    warnings = []
    seen = {task for model in run.models for task in model.tasks or () if task in tasks}
    if seen := seen | {task for model in run.models for task in model.held_out_included}:
        warnings.append(f"{run.label} was trained on {', '.join(sorted(seen))}, so its results there are not held out.")
    if run.contexts_felt:
        warnings.append(
            f"{run.contexts_felt} of {run.label}'s replies count as invalid because the prompt was refused or the "
            "context cut them off."
        )
    if run.periodic and any(map(held_out_by_name, tasks)):
        warnings.append(
            f"{run.label} is a periodic checkpoint, probed on held-out tasks. To choose one, use "
            "`eft probe checkpoints=`, which keeps to validation tasks."
        )
    return warnings
