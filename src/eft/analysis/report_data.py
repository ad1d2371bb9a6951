"""What a report says, as report.json holds it."""

from dataclasses import dataclass, field

from eft.analysis.fairness import Difference
from eft.analysis.intervals import Estimate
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
    shares: dict[str, float] | None = None  # of imp, nc, reg and invalid attempts
    valid: float | None = None
    imp_among_valid: float | None = None
    tokens_per_improvement: float | None = None


@dataclass(frozen=True)
class RunOnTask:
    """One run's best values on one task, and their mean with its interval."""

    values: list[float]
    value: float
    low: float | None = None
    high: float | None = None
    seen_in_training: bool = False
    edits: EditCounts = field(default_factory=dict)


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
    p_value: float | None  # None on unequal terms, as is the next
    distinguishable: bool | None
    verdict: str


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
    attempts: int | None = None
    episodes: int | None = None  # this and the next two are for policies, in place of `attempts`
    leaderboard: Leaderboard | None = None
    allocation: dict[str, Allocation] | None = None
    format: int = FORMAT
