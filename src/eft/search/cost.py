"""What a search will cost in tokens."""

from collections.abc import Sequence

from eft.config import SearchConfig, TestTimeRL
from eft.tasks.task import Task

_CHARACTERS_PER_TOKEN = 3.5
_TEMPLATE_TOKENS = {"openevolve": 700, "short": 80}
_PAPERS_REPLY_TOKENS = 6865


def estimate(config: SearchConfig | TestTimeRL, tasks: Sequence[Task]) -> str:
    search = config.search
    each = config.seeds * config.iterations
    short = search.templates == "short"
    programs_shown = 1 if short else 1 + search.top_programs + 2 * search.diverse_programs
    characters = sum(len(task.statement) + programs_shown * len(task.program) for task in tasks)
    attempts = each * len(tasks)
    prompts = (
        each * characters / _CHARACTERS_PER_TOKEN + attempts * _TEMPLATE_TOKENS["short" if short else "openevolve"]
    )
    replies = attempts * min(config.max_new_tokens, _PAPERS_REPLY_TOKENS)
    return (
        f"{attempts:,} attempts. Estimated tokens: {prompts:,.0f} in prompts, more as the programs grow, and "
        f"{replies:,} in replies (at most {attempts * config.max_new_tokens:,})."
    )
