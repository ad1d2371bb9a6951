"""How many replies a probe needs to tell two mutators apart, against how many searches need.

    python -m benchmarks.probe FOLDER

Six scripted mutators search eight training tasks, and answer a probe's prompts. Smaller experiments are then drawn
again and again from those two pools. It counts replies and not seconds, and it resumes in FOLDER.
"""

import argparse
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import replace
from functools import partial
from itertools import combinations
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from scipy import stats

from benchmarks.graded_mutators import GradedMutator, Skill, scored_once
from eft.analysis.intervals import LEVEL, Estimate, Floats
from eft.analysis.probe_intervals import PromptDesign
from eft.cli.compose import load_config
from eft.cli.probe_stage import plan_probe
from eft.cli.search_stages import plan_search
from eft.config import SearchConfig, TaskSources
from eft.probe.outcomes import ProbeFile, ReplyOutcome
from eft.probe.settings import ProbeConfig
from eft.sandbox.client import Sandbox
from eft.search.results import ResultsFile
from eft.search.runner import search_all
from eft.tasks.suites import resolve
from eft.tasks.task import Task
from eft.terminal import say, show_table

# The verdict's statistic was chosen on the first list, and the second was run only after that.
TASKS = {
    "design": "heilbronn_triangle_8 interpolation_nodes_10 knapsack_60 max_cut_50 maxmin_ratio_2d_10 "
    "quadrature_steep_6 step_sizes_8 tammes_14",
    "test": "heilbronn_convex_9 isosceles_free_16 maxmin_ratio_3d_14 progression_free_100 quadrature_smooth_4 "
    "regression_enzyme salesman_40 step_sizes_16",
}
MUTATORS = {
    "careless": Skill(care=0.5),
    "timid": Skill(longest_step=1),
    "random": Skill(),
    "foresight 25%": Skill(foresight=0.25),
    "foresight 50%": Skill(foresight=0.5),
    "foresight 100%": Skill(foresight=1),
}
ATTEMPTS = 100
LENGTHS = (10, 25, 50, ATTEMPTS)  # at which a search may stop
POWER = 0.8
TRIALS = 400
SAMPLES = 4  # as a probe has by default
SIZES = (1, 2, 3, 4, 5, 6, 8, 10, 12, 15, 20, 25, 30, 40, 50, 65, 80, 100)  # seeds or prompts per task


def opener(name: str, tasks: Sequence[Task]) -> Callable[[object, Sandbox], AbstractAsyncContextManager[GradedMutator]]:
    @asynccontextmanager
    async def open_mutator(_: object, sandbox: Sandbox) -> AsyncIterator[GradedMutator]:
        yield GradedMutator(name, MUTATORS.get(name, Skill()), tasks, sandbox)

    return open_mutator


def search(name: str, tasks: Sequence[Task], seeds: int, out: Path) -> ResultsFile:
    """The paper's search, with short prompts since a script reads only the parent."""
    settings = [f"tasks=[{','.join(task.name for task in tasks)}]", f"seeds={seeds}", f"iterations={ATTEMPTS}"]
    settings += ["scripted=true", "search.templates=short", "wandb=false", f"out={out}"]
    plan = replace(plan_search("eval", load_config("eval", SearchConfig, settings)), tasks=tasks)
    return plan.run(partial(search_all, plan, opener(name, tasks)))


def probe(name: str, tasks: Sequence[Task], parents: Path, prompts: int, out: Path) -> ProbeFile:
    settings = [f"parents={parents}", f"prompts={prompts}", f"samples={2 * SAMPLES}", "scripted=true", f"out={out}"]
    plan = plan_probe(load_config("probe", ProbeConfig, settings))
    plan.drawn.tasks.update((task.name, task) for task in tasks)
    return plan.run(opener(name, tasks))


def curves(results: ResultsFile) -> Floats:
    """The best so far by task, seed and attempt, negated where lower is better."""
    return np.array(
        [
            (1 if task.maximize else -1) * np.array([each.curve for each in results.results if each.task == name])
            for name, task in sorted(results.tasks.items())
        ]
    )


def by_reply(saved: ProbeFile, figure: Callable[[ReplyOutcome], float]) -> Floats:
    """A figure of each reply, by task, prompt and sample."""
    by_task = [[each for each in saved.prompts if each.task == name] for name in sorted(saved.tasks)]
    return np.array([[list(map(figure, each.replies)) for each in prompts] for prompts in by_task], dtype=float)


def rank_test(base: Floats, other: Floats) -> Floats:
    """The normal approximation to the report's test of searches, as z. The last axes are the tasks and the seeds."""
    seeds = base.shape[-1]
    ranks = stats.rankdata(np.concatenate([base, other], axis=-1), axis=-1) - (2 * seeds + 1) / 2
    variance = (ranks**2).sum(axis=(-2, -1)) * seeds / (2 * (2 * seeds - 1))
    return np.asarray(ranks[..., seeds:].sum(axis=(-2, -1)) / np.sqrt(np.maximum(variance, 1e-12)))


def power_of_searches(base: Floats, other: Floats, seeds: int) -> float:
    """How often so many seeds, drawn from the pools of best values, find `other` the better."""
    random = np.random.default_rng(0)
    tasks, pool = base.shape
    drawn = [
        side[np.arange(tasks)[:, None], random.integers(pool, size=(TRIALS, tasks, seeds))] for side in (base, other)
    ]
    return float(np.mean(rank_test(*drawn) > stats.norm.ppf((1 + LEVEL) / 2)))


def draw_probe(sides: Sequence[Floats], prompts: int, random: np.random.Generator) -> list[Floats]:
    """Each side's means over some replies to the same random prompts. No two sides get the same sample."""
    tasks, pool, replies = sides[0].shape
    chosen = random.integers(pool, size=(tasks, prompts))
    order = random.permuted(np.tile(np.arange(replies), (tasks, prompts, 1)), axis=-1)
    picks = [order[..., place * SAMPLES : (place + 1) * SAMPLES] for place in range(len(sides))]
    rows = np.arange(tasks)[:, None]
    return [
        np.take_along_axis(side[rows, chosen], pick, axis=-1).mean(axis=-1).reshape(1, -1)
        for side, pick in zip(sides, picks, strict=True)
    ]


def design_of(pool: Floats, prompts: int) -> PromptDesign:
    return PromptDesign([str(task) for task in range(len(pool)) for _ in range(prompts)])


def verdicts(base: Floats, other: Floats, prompts: int, trials: int = TRIALS) -> Floats:
    """For each of many probes: 1 if it finds `other` the better, −1 if the worse, and 0 without a verdict."""
    random = np.random.default_rng(0)
    design = design_of(base, prompts)
    drawn = (draw_probe([base, other], prompts, random) for _ in range(trials))
    return np.array([np.sign((b - a).sum()) * (design.p_value(a, b) < 1 - LEVEL) for a, b in drawn])


def replies_needed(power: Callable[[int], float], replies_per_size: int) -> int | None:
    """The replies of one mutator in the smallest experiment that has the power. None if the largest has not."""
    if power(SIZES[-1]) < POWER:
        return None
    return next(size for size in SIZES if power(size) >= POWER) * replies_per_size


def power_of_probe(base: Floats, other: Floats, prompts: int) -> float:
    return float(np.mean(verdicts(base, other, prompts) > 0))


def show_power(best: dict[str, Floats], gains: dict[str, Floats]) -> None:
    """Each pair is ordered by the long searches, and a probe's verdict counts only if it agrees with them."""
    needs = {}
    for pair in combinations(best, 2):
        worse, better = pair if rank_test(*(best[name][..., -1] for name in pair)) > 0 else pair[::-1]
        tasks = len(best[worse])
        by_length = []
        for length in LENGTHS:
            power = partial(power_of_searches, best[worse][..., length - 1], best[better][..., length - 1])
            by_length.append(replies_needed(power, tasks * length))
        by_root, by_mean = (
            replies_needed(partial(power_of_probe, gains[worse] ** each, gains[better] ** each), tasks * SAMPLES)
            for each in (0.5, 1)
        )
        needs[f"{worse} < {better}"] = {
            "searches": by_length[-1],
            "short searches": min(filter(None, by_length), default=None),
            "probe": by_root,
            "probe by mean gain": by_mean,
        }
    say(f"\nReplies of each mutator for {POWER:.0%} power; – where {SIZES[-1]} seeds or prompts per task are too few")
    rows = [[pair, *(f"{each:,}" if each else "–" for each in need.values())] for pair, need in needs.items()]
    show_table(["pair", *next(iter(needs.values()))], rows)
    for above, below in (("searches", "probe"), ("short searches", "probe"), ("searches", "probe by mean gain")):
        both = ((need[above], need[below]) for need in needs.values())
        if ratios := [more / fewer for more, fewer in both if more and fewer]:
            say(
                f"{above} / {below}: {geometric_mean(ratios):.1f}, the geometric mean of the {len(ratios)} pairs that "
                f"both separate, from {min(ratios):.1f} to {max(ratios):.1f}; at least 10 in "
                f"{sum(ratio >= 10 for ratio in ratios)}."
            )


def show_calibration(gains: dict[str, Floats], imps: dict[str, Floats]) -> None:
    """False alarms between two sets of one mutator's replies, and how often an interval holds the pool's value."""

    def holds(estimate: Estimate, truth: float) -> bool:
        return estimate.low is not None and estimate.high is not None and estimate.low <= truth <= estimate.high

    random = np.random.default_rng(1)
    rows = []
    for prompts in (3, 12, 48):
        alarms = np.mean([verdicts(pool**0.5, pool**0.5, prompts, 10 * TRIALS) != 0 for pool in gains.values()])
        design = design_of(gains["random"], prompts)
        held = []
        for name in [*gains] * TRIALS:
            (imp,) = draw_probe([imps[name]], prompts, random)
            base, gain = draw_probe([gains["random"], gains[name]], prompts, random)
            lead = gains[name].mean() - gains["random"].mean()
            estimates = design.share(imp), design.amount(gain), design.difference(base, gain)
            held.append(list(map(holds, estimates, (imps[name].mean(), gains[name].mean(), lead))))
        rows.append([prompts, f"{alarms:.1%}", *(f"{share:.1%}" for share in np.mean(held, axis=0))])
    probes = TRIALS * len(gains)
    say(f"\nFalse alarms in {10 * probes:,} pairs of probes, and the coverage of 95% intervals in {probes:,}")
    show_table(["prompts per task", "false alarms", "Imp share", "gain", "difference in gain"], rows)


def show_ranking(best: dict[str, Floats], gains: dict[str, Floats], imps: dict[str, Floats]) -> None:
    """A mutator's standing in searches is the share of all other searches of the task that it beats."""
    final = np.concatenate([each[..., -1] for each in best.values()], axis=1)
    beaten = (stats.rankdata(final, axis=1) - 1) / (final.shape[1] - 1)
    roots = {name: np.sqrt(pool) for name, pool in gains.items()}
    standings = [part.mean() for part in np.split(beaten, len(best), axis=1)]
    rows = [
        [name, f"{standing:.1%}", f"{imps[name].mean():.1%}", f"{gains[name].mean():.1%}", f"{roots[name].mean():.3f}"]
        for name, standing in zip(best, standings, strict=True)
    ]
    say("\nThe whole pools")
    show_table(["mutator", "searches beaten", "Imp share", "gain", "root gain"], rows)
    for title, pools in (("Imp share", imps), ("gain", gains), ("root gain", roots)):
        whole = stats.kendalltau(standings, [pool.mean() for pool in pools.values()]).statistic
        small = [
            stats.kendalltau(
                standings, [draw_probe([pool], 12, np.random.default_rng(trial))[0].mean() for pool in pools.values()]
            ).statistic
            for trial in range(TRIALS)
        ]
        say(f"Kendall's tau with the searches, by {title}: {whole:.2f}; {np.mean(small):.2f} for a default probe.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=10, help="searches per mutator and task")
    parser.add_argument("--prompts", type=int, default=48, help="per task")
    parser.add_argument("--tasks", choices=TASKS, default="test")
    arguments = parser.parse_args()
    folder = arguments.folder.absolute() / arguments.tasks
    (folder / "scores").mkdir(parents=True, exist_ok=True)
    tasks = [scored_once(task, folder / "scores") for task in resolve(TASKS[arguments.tasks].split(), TaskSources())]

    search("parents", tasks, 3, folder / "parents")  # a random mutator with draws of its own
    best = {}
    gains = {}
    imps = {}
    for name in MUTATORS:
        place = folder / name.replace(" ", "-").rstrip("%")
        best[name] = curves(search(name, tasks, arguments.seeds, place / "searches"))
        saved = probe(name, tasks, folder / "parents", arguments.prompts, place / "probe")
        gains[name] = by_reply(saved, lambda reply: reply.scaled_gain)
        imps[name] = by_reply(saved, lambda reply: reply.outcome == "imp")
    show_ranking(best, gains, imps)
    show_power(best, gains)
    show_calibration(gains, imps)


if __name__ == "__main__":
    main()
