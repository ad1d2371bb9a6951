"""What a search will cost in tokens."""

from collections.abc import Sequence

from eft.config import Searching, TestTimeRL
from eft.tasks.task import Task

_CHARACTERS_PER_TOKEN = 3.5
_TEMPLATE_TOKENS = {"openevolve": 700, "short": 80}
_PAPERS_REPLY_TOKENS = 6865


def estimate(config: Searching | TestTimeRL, tasks: Sequence[Task]) -> str:
    search, each = config.search, config.seeds * config.iterations
    shown = 1 + (search.top_programs + 2 * search.diverse_programs if search.templates == "openevolve" else 0)
    text = sum(len(task.statement) + shown * len(task.program) for task in tasks) / _CHARACTERS_PER_TOKEN
    attempts = each * len(tasks)
    prompts = each * text + attempts * _TEMPLATE_TOKENS[search.templates]
    replies = attempts * min(config.max_new_tokens, _PAPERS_REPLY_TOKENS)
    return (
        f"{attempts:,} attempts. Estimated tokens: {prompts:,.0f} in prompts, more as the programs grow, and "
        f"{replies:,} in replies (at most {attempts * config.max_new_tokens:,})."
    )
