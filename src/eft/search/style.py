"""What kind of child a task's prompts ask for, and from which templates they are built."""

from pathlib import Path

from eft.config import Search
from eft.errors import UserError
from eft.prompts import digest_templates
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
