"""A search's settings as they apply to a task: the kind of edit, the prompt templates and the chooser."""

from pathlib import Path

from eft.config import Search
from eft.errors import UserError
from eft.identity import digest_files
from eft.prompts import digest_templates
from eft.search.parents import own_file
from eft.tasks.task import Task

_SHORT = Path(__file__).parent / "templates" / "short"


def edit_mode(settings: Search, task: Task) -> str:
    return settings.mode or task.mode


def template_folder(settings: Search, task: Task) -> Path | None:
    """The templates that replace some of OpenEvolve's, if any."""
    if settings.templates is None:
        return task.templates
    if settings.templates in ("openevolve", "short"):
        return _SHORT if settings.templates == "short" else None
    folder = Path(settings.templates).expanduser()
    if not any(folder.glob("*.txt")):
        raise UserError(f"search.templates={folder} is not openevolve, short, or a folder of *.txt templates")
    return folder


def describe_templates(settings: Search, task: Task) -> str:
    """The templates by their content, and by name too where they are ours."""
    folder = template_folder(settings, task)
    if folder is None:
        return "openevolve"
    return f"{'short' if folder == _SHORT else 'custom'} {digest_templates(folder)[:8]}"


def describe_chooser(settings: Search) -> str:
    """The way to choose parents: by its name if it is ours, and else by its content."""
    path = own_file(settings)
    return f"custom {digest_files([path])[:8]}" if path else settings.choose
