"""What a report says, as report.json holds it."""

from dataclasses import dataclass, field

import numpy as np

from eft.analysis.fairness import Difference
from eft.analysis.intervals import Estimate
from eft.analysis.samples import Sample
from eft.edits import EditCounts
from eft.runs import FORMAT
from eft.search.terms import Terms


@dataclass(frozen=True)
class RunSummary:
    """A run's model and terms, and how the model did as a mutation operator. A coding agent has no such figures."""

    label: str
    model: str
    answered_by: str | None
    terms: Terms
    folders: list[str]
    finished: bool
    trainings: int
    shares: dict[str, float] | None = None  # of imp, nc, reg and invalid attempts
    valid: float | None = None
    imp_among_valid: float | None = None
    tokens_per_improvement: float | None = None


@dataclass(frozen=True)
class PolicyReturns:
    """The chosen policies' mean return on each pool of episodes. None where any of them has none."""

    training: float | None
    validation: float | None
    held_out: float | None
    secret: float | None
    failed: int  # searches without a score


@dataclass(frozen=True)
class RunOnTask:
    """One run's best values on one task, and their mean with its interval."""

    values: list[float]
    value: float
    low: float | None = None
    high: float | None = None
    seen_in_training: bool = False
    edits: EditCounts = field(default_factory=dict)
    seeds: list[int] = field(default_factory=list)  # of each value, as is the next
    trainings: list[int] = field(default_factory=list)
    attempts: int = 0  # of all its searches together
    failures: dict[str, int] = field(default_factory=dict)  # invalid attempts by reason, the commonest first
    policies: PolicyReturns | None = None

    def sample(self, sign: int = 1) -> Sample:
        """Values that come without seeds are taken for one training's seeds."""
        count = len(self.values)
        return Sample(sign * np.array(self.values, float), self.seeds or range(count), self.trainings or [0] * count)


@dataclass(frozen=True)
class TaskRow:
    maximize: bool
    initial: float
    runs: dict[str, RunOnTask]  # by label
    best_known: float | None = None
    best_human: float | None = None
    domain: str = ""
    version: str = ""
    third_party: bool = False
    published: dict[str, float] = field(default_factory=dict)  # the paper's figures, by model
    tie_margin: float | None = 0.0  # values this close count as a tie in a verdict; None if all do
    random: float | None = None  # the random policy's held-out return

    @property
    def sign(self) -> int:
        """What to multiply a value by, so that more is better."""
        return 1 if self.maximize else -1


@dataclass(frozen=True)
class Comparison:
    """How one run does against the base, over all tasks."""

    base: str
    other: str
    mean_gain: Estimate | None
    median_gain: Estimate | None
    normalised_gain: Estimate | None
    probability_of_improvement: Estimate
    gains: dict[str, Estimate]  # by task
    without_relative_gain: list[str]
    differences: list[Difference]
    p_value: float | None  # None on unequal terms or for an unfinished run, as is the next
    distinguishable: bool | None
    verdict: str
    more_seeds: int | None = None  # that would settle an open verdict; None if no practical number would
    smallest_gain: float | None = None  # that these seeds and tasks could have shown
    outlook: str = ""  # those two, in words


@dataclass(frozen=True)
class Adoption:
    """How often a run's children brought in a library or routine that their parents lacked."""

    count: int
    imp: int
    tasks: list[str]


Adoptions = dict[str, dict[str, Adoption]]  # by name, the commonest first, and by the run's label


@dataclass(frozen=True)
class LeaderboardRow:
    agent: str
    rank_score: float
    means: dict[str, float | None]  # by task; None where a policy failed


@dataclass(frozen=True)
class Leaderboard:
    tasks: list[str]
    rows: list[LeaderboardRow]
    on_the_papers_episodes: dict[str, dict[str, float | None]]  # for the agents that are ranked on secret ones


@dataclass(frozen=True)
class Allocation:
    """How a policy run spent its episodes, per search."""

    spent: float
    submissions: float
    episodes_per_submission: tuple[float, float, float]  # the least, the median and the most
    lost_to_failures: float


@dataclass(frozen=True)
class Report:
    runs: list[RunSummary]
    tasks: dict[str, TaskRow]
    comparisons: list[Comparison]
    warnings: list[str]
    notes: list[str]
    scaling: dict[str, int]  # the number of training tasks of each run on the scaling curve
    libraries: Adoptions
    routines: Adoptions
    attempts: int | None = None
    episodes: int | None = None  # this and the next two are for policies, in place of `attempts`
    leaderboard: Leaderboard | None = None
    allocation: dict[str, Allocation] | None = None
    format: int = FORMAT
