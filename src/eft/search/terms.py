"""The terms of an evaluation: everything but the model that can change its results, with defaults resolved.

Two runs get a verdict only on equal terms. A term is named as the key that sets it, where there is one.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any

from eft.config import PolicyConfig, SearchConfig, TestTimeRL
from eft.identity import flatten, is_under
from eft.llm.mutator import Sampling
from eft.runs import MANIFEST, read_json
from eft.search.journal import TRANSITIONS, read_transitions
from eft.search.per_task import describe_chooser, describe_templates, edit_mode
from eft.search.results import ResultsFile
from eft.tasks.task import Task

Terms = dict[str, Any]

SERVERS_CHOICE = "the server's choice"
LIMITS = ("sandbox.confine", "sandbox.timeout", "sandbox.memory_gb", "sandbox.processes")
_OF_THE_SEARCH = ("search", "max_new_tokens", "episodes", "parents", "rollouts", "puct")
_IN_TTRL = "puct, with many rollouts of each parent"
_JOURNALS = f"*/seed-*/{TRANSITIONS}"
_REPLIES_READ = 20  # of each search, to see whether the model thought
_SHORT_IN_FORMAT_1 = "short 78f5a688"


def resolve_terms(config: SearchConfig | TestTimeRL, tasks: Sequence[Task], sampling: Sampling | None) -> Terms:
    """The terms of the searches that have ended in `config.out`."""
    searches = not isinstance(config, PolicyConfig) or config.has_mutator
    terms = _from_settings(config.model_dump(mode="json"), searches)
    terms = {name: value for name, value in terms.items() if not is_under(name, config.without_effect())}
    if starts := sorted({task.start for task in tasks if task.start}):
        terms["start"] = " or ".join(starts)
    if searches:
        terms["search.choose"] = _IN_TTRL if isinstance(config, TestTimeRL) else describe_chooser(config.search)
        terms["search.mode"] = " or ".join(sorted({edit_mode(config.search, task) for task in tasks}))
        terms["search.templates"] = " or ".join(sorted({describe_templates(config.search, task) for task in tasks}))
    return terms | of_sampling(sampling, config.out.glob(_JOURNALS)) if sampling else terms


def read_terms(folder: Path) -> Terms:
    """The terms of a finished run."""
    return ResultsFile.read(folder).terms or _terms_in_format_1(read_json(folder / MANIFEST)["config"], folder)


def _terms_in_format_1(settings: Mapping[str, Any], folder: Path) -> Terms:
    """What can be worked out for a run of eft 0.1, which recorded its settings alone."""
    served = bool(settings["endpoint"]["model"]) and "learn" not in settings
    has_model = served or any(settings["model"].values())
    terms = _from_settings(settings, searches=has_model or settings["scripted"])
    if terms.get("search.templates") == "short":
        terms["search.templates"] = _SHORT_IN_FORMAT_1
    if not has_model:
        return terms
    temperature, top_p, thinking = (settings.get(key) for key in ("temperature", "top_p", "thinking"))
    if served:
        sampling = Sampling(temperature, top_p, thinking, None, None, None, None, None)
    else:
        sampling = Sampling(1 if temperature is None else temperature, top_p or 1, thinking)
    return terms | of_sampling(sampling, folder.glob(_JOURNALS))


def _from_settings(settings: Mapping[str, Any], searches: bool) -> Terms:
    """`searches` is false for a coding agent or a fixed policy, on which only the limits bear."""
    terms = {key: value for key, value in flatten(settings) if is_under(key, LIMITS)}
    if searches:
        terms |= {key: value for key, value in flatten(settings) if is_under(key, _OF_THE_SEARCH)}
        terms["search.choose"] = _IN_TTRL if "puct" in settings else terms.get("search.choose", "islands")
        terms["search.at_once"] = terms.get("search.at_once") or terms["search.islands"]
    return terms


def of_sampling(sampling: Sampling, journals: Iterable[Path]) -> Terms:
    """The terms on which the replies in these journals were drawn."""
    terms = {name: SERVERS_CHOICE if value is None else value for name, value in asdict(sampling).items()}
    del terms["answered_by"]
    terms["endpoint.request"] = json.dumps(terms.pop("other_fields"), sort_keys=True)
    terms["context"] = sampling.context
    terms["thinking"] = _really_thought(sampling.thinking, journals)
    return terms


def _really_thought(asked: bool | None, journals: Iterable[Path]) -> bool | str:
    """A server may override the mode that it is asked for, so the replies decide."""
    answered = 0
    reasoned = 0
    for path in journals:
        for transition in islice(read_transitions(path), _REPLIES_READ):
            reply = transition.reply
            # Without a parser, a server's reply shows its reasoning only once that has ended.
            may_be_thinking = asked and not reply.reasoning and reply.finish_reason == "length"
            if not (reply.refused or may_be_thinking):
                answered += 1
                reasoned += bool(reply.reasoning)
    if asked:
        return "asked for, but not seen" if answered and not reasoned else True
    return 2 * reasoned > answered
