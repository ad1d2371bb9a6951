"""Turns genomes, as open-galapagos calls the programs of a run, into transitions. Its runs and exports share this."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from eft.data.logs import Log
from eft.records import Metrics, Reply, Transition
from eft.tasks.card import CARD, Card
from eft.tasks.installed import galapagos_folder

# Their programs come from an agent's session, or several from one reply, so no reply has a score of its own.
AGENT_SCAFFOLDS = ("meta_harness", "claude_code", "claude_code_docker")
UNNAMED_SCAFFOLD = "galapagos"


@dataclass(frozen=True)
class Exchange:
    system: str
    user: str
    reply: Reply


_NOT_LOGGED = Exchange("", "", Reply(""))


@dataclass(frozen=True)
class Genome:
    number: str  # the package's id, such as g000007. Every run counts from 1, and so does a resumed one
    parent_number: str | None
    code: str | None  # None where an export names a file that is not there
    sha256: str  # of the code
    metrics: Metrics
    is_attempt: bool  # False if it may be a mere copy, made for another island
    iteration: int | None = None
    parent_scores: Mapping[str, Any] | None = None
    exchange: Exchange | None = None

    @property
    def id(self) -> str:
        return unique_id(self.number, self.sha256)


def sha256_of(code: str) -> str:
    return hashlib.sha256(code.encode(errors="replace")).hexdigest()


def unique_id(number: str, sha256: str) -> str:
    """An id that is the same in a run and in its export, wherever they lie, and differs between runs."""
    return f"{number}-{sha256[:16]}"


def with_verdict(scores: Mapping[str, Any], valid: bool | None, feedback: object) -> dict[str, Any]:
    """The scores, with the failures that the package notes beside them. A failed program's score is a placeholder."""
    metrics = dict(scores)
    if valid is False or str(feedback).startswith("evaluator error: "):
        metrics["valid"] = False
    if str(feedback).startswith("timeout after "):
        metrics["timeout"] = True
    return metrics


def packaged_domain(task: str) -> str | None:
    """The domain on the card, if the task is one of the package's."""
    folder = galapagos_folder() / task
    return Card.read(folder).domain if task.isidentifier() and (folder / CARD).is_file() else None


def transitions(log: Log, genomes: Iterable[Genome], task: str, scaffold: str) -> Iterator[Transition]:
    """One for each genome that has a parent. Of several records of one genome, the first is taken."""
    by_number: dict[str | None, dict[str, Genome]] = defaultdict(dict)
    for genome in genomes:
        by_number[genome.number].setdefault(genome.sha256, genome)
    domain = packaged_domain(task)
    for child in [genome for namesakes in by_number.values() for genome in namesakes.values()]:
        parent = _parent(child, by_number[child.parent_number].values())
        if child.parent_number is None or (parent and parent.sha256 == child.sha256 and not child.is_attempt):
            continue
        if child.exchange is None:
            log.advice_on_prompts = _advice(scaffold)
        exchange = child.exchange or _NOT_LOGGED
        yield Transition(
            task=task,
            run=str(log.run),
            scaffold=scaffold,
            id=child.id,
            system=exchange.system,
            user=exchange.user,
            reply=exchange.reply,
            parent_code=parent.code if parent else None,
            child_code=child.code,
            parent_metrics=parent.metrics if parent else child.parent_scores or {},
            child_metrics=child.metrics,
            parent_id=parent.id if parent else None,
            iteration=child.iteration,
            domain=domain,
        )


def _parent(child: Genome, namesakes: Iterable[Genome]) -> Genome | None:
    """The parent, unless it was evicted, or a resumed run gave its number again and nothing tells the two apart."""
    candidates = [genome for genome in namesakes if genome is not child]
    if len(candidates) > 1 and child.parent_scores:
        candidates = [genome for genome in candidates if child.parent_scores.items() <= genome.metrics.items()]
    return candidates[0] if len(candidates) == 1 else None


def _advice(scaffold: str) -> str:
    if scaffold in AGENT_SCAFFOLDS:
        return f"{scaffold} does not make one program from one prompt, so search with another scaffold"
    return "open-galapagos saves none by itself, so call eft.data.recording.log_prompts(scaffold, run_dir) before a run"
