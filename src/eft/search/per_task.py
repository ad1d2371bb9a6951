"""A search's settings as they apply to a task: the kind of edit, the prompt templates and the chooser."""

from collections.abc import Sequence
from pathlib import Path

from eft import conversation
from eft.config import SearchSettings
from eft.errors import UserError
from eft.identity import digest_files
from eft.prompts import digest_templates
from eft.search.parents import own_file
from eft.search.prompt_templates import read_fragments, read_templates, refuse_unused
from eft.tasks.task import Task

_SHORT = Path(__file__).parent / "templates" / "short"


def edit_mode(settings: SearchSettings, task: Task) -> str:
    return settings.mode or task.mode


def asks_for_a_rewrite(mode: str, attempt: int, round_size: int = 1) -> bool:
    """Whether an attempt, counted from 1, asks for a whole program. In the mixed mode, every second round does."""
    return mode == "rewrite" or (mode == "mixed" and (attempt - 1) // round_size % 2 == 1)


def template_folder(settings: SearchSettings, task: Task) -> Path | None:
    """The templates that replace some of OpenEvolve's, if any."""
    if settings.templates is None:
        return task.templates
    if settings.templates in ("openevolve", "short"):
        return _SHORT if settings.templates == "short" else None
    folder = Path(settings.templates).expanduser()
    if not any(folder.glob("*.txt")):
        raise UserError(f"search.templates={folder} is not openevolve, short, or a folder of *.txt templates")
    refuse_unused(folder)
    return folder


def check_templates(settings: SearchSettings, tasks: Sequence[Task]) -> None:
    """Raise now if a template that these tasks would use is faulty."""
    for folder in {template_folder(settings, task) for task in tasks}:
        if folder:
            read_templates(folder)
            read_fragments(folder)


def describe_templates(settings: SearchSettings, task: Task) -> str:
    """The templates by their content, and by name too where they are ours."""
    if settings.turns > 1:
        return f"{'short ' if settings.templates == 'short' else ''}conversation {conversation.VERSION}"
    folder = template_folder(settings, task)
    if folder is None:
        return "openevolve"
    return f"{'short' if folder == _SHORT else 'custom'} {digest_templates(folder)[:8]}"


def describe_chooser(settings: SearchSettings) -> str:
    """The way to choose parents: by its name if it is ours, and else by its content."""
    path = own_file(settings)
    return f"custom {digest_files([path])[:8]}" if path else settings.choose
