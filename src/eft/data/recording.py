"""Makes a scaffold of open-galapagos save its prompts and replies, which it otherwise throws away."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from eft.data.genomes import AGENT_SCAFFOLDS, Exchange, sha256_of, unique_id, with_verdict
from eft.errors import UserError
from eft.records import Metrics, Reply, Transition
from eft.runs import append_line, recover_lines

PROMPTS = "prompts.jsonl"


@dataclass
class _Listener:
    """Stands in for the model during one proposal."""

    model: Any
    heard: Exchange | None = None

    def generate(self, prompt: Any, **options: Any) -> Any:
        generation = self.model.generate(prompt, **options)
        self.heard = Exchange(prompt.system or "", prompt.user, Reply(generation.text))
        return generation

    def __getattr__(self, name: str) -> Any:
        return getattr(self.model, name)


def log_prompts(scaffold: Any, run_dir: str | Path) -> None:
    """Have `scaffold.run` append each iteration to prompts.jsonl in `run_dir`, for `eft prepare`.

    Where an iteration takes several tries, the last is saved, since the others failed. The search is not changed.
    """
    if scaffold.name in AGENT_SCAFFOLDS:
        raise UserError(f"{scaffold.name} does not make one program from one prompt, so it gives nothing to train on")
    path = Path(run_dir).expanduser().absolute() / PROMPTS
    path.parent.mkdir(parents=True, exist_ok=True)
    recover_lines(path)
    propose = scaffold.proposer.propose
    after_step = scaffold.after_step

    def listening(prompt: Any, env: Any) -> Any:
        listener = _Listener(env.model)
        child = propose(prompt, replace(env, model=listener))
        # Kept on the child, since iterations may run in several threads.
        child.eft_origin = (listener.heard, env.selection.parent)
        return child

    def saving(child: Any, result: Any) -> None:
        exchange, parent = vars(child).pop("eft_origin", (None, None))
        if exchange and parent:
            append_line(path, _transition(scaffold, exchange, parent, child, result is not None).to_json())
        after_step(child, result)

    scaffold.proposer.propose = listening
    scaffold.after_step = saving


def _transition(scaffold: Any, exchange: Exchange, parent: Any, child: Any, evaluated: bool) -> Transition:
    return Transition(
        task=scaffold.task.name,
        run="",  # the reader names it after its folder
        scaffold=scaffold.name,
        id=unique_id(child.id, sha256_of(child.content)),
        system=exchange.system,
        user=exchange.user,
        reply=exchange.reply,
        parent_code=parent.content,
        child_code=child.content if evaluated else None,
        parent_metrics=_metrics(parent),
        child_metrics=_metrics(child) if evaluated else {},
        parent_id=unique_id(parent.id, sha256_of(parent.content)),
        iteration=scaffold.state.iteration,
        error=None if evaluated else "the scaffold took no program from the reply",
    )


def _metrics(genome: Any) -> Metrics:
    return with_verdict(genome.scores, genome.metadata.get("valid"), genome.artifacts.get("text_feedback"))
