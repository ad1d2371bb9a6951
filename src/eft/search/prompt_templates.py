"""A folder of prompt templates in OpenEvolve's form, checked before a search spends anything on it."""

from pathlib import Path
from string import Formatter

from eft.errors import UserError
from eft.runs import read_json

_OF_A_REQUEST = (
    "metrics fitness_score feature_coords feature_dimensions improvement_areas evolution_history current_program "
    "language artifacts"
)
# The templates that make up a prompt, and the names that OpenEvolve fills in in each.
_PLACEHOLDERS = {
    "diff_user": _OF_A_REQUEST,
    "full_rewrite_user": _OF_A_REQUEST,
    "evolution_history": "previous_attempts top_programs inspirations_section",
    "previous_attempt": "attempt_number changes performance outcome",
    "top_program": "program_number score language program_snippet key_features",
    "inspirations_section": "inspiration_programs",
    "inspiration_program": "program_number score program_type language program_snippet unique_features",
}


def read_templates(folder: Path) -> dict[str, str]:
    """The folder's templates that a prompt uses, by name."""
    paths = (folder / f"{name}.txt" for name in _PLACEHOLDERS)
    return {path.stem: _read(path) for path in paths if path.exists()}


def read_fragments(folder: Path) -> dict[str, str]:
    """The folder's replacements for OpenEvolve's short phrases, by name."""
    path = folder / "fragments.json"
    return dict(read_json(path)) if path.exists() else {}


def refuse_unused(folder: Path) -> None:
    """Refuse a template that no prompt would use, such as one with a misspelt name."""
    for path in sorted(folder.glob("*.txt")):
        if path.stem not in _PLACEHOLDERS:
            raise UserError(f"{path} would not be used; the templates are {', '.join(_PLACEHOLDERS)}")


def _read(path: Path) -> str:
    known = _PLACEHOLDERS[path.stem].split()
    try:
        text = path.read_text(encoding="utf-8-sig")
        for _, name, _, _ in Formatter().parse(text):
            if name is not None and name not in known:
                raise ValueError(f"{{{name}}} is not one of {', '.join(known)}; write a plain brace twice")
    except ValueError as error:
        raise UserError(f"{path} is not a usable template: {error}") from None
    return text
