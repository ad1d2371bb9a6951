"""A report's output folder. A report is cheap and derived, so a new one may replace an old one."""

import glob
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from eft.identity import Identity, digest_files
from eft.runs import open_run

# What a report may have had before its manifest listed its files.
_UNLISTED = [
    f"figures/{name}.{suffix}"
    for name in ("curves", "rewards", "timeline", "gains", "scaling")
    for suffix in ("pdf", "svg")
]


@contextmanager
def replacing_report(out: Path, inputs: Iterable[Path]) -> Iterator[Path]:
    """A folder to write a report in. It then replaces the files of the last report in `out`, and no others.

    `inputs` are the files of results that it rests on.
    """
    with open_run(out, Identity("report")) as run:
        earlier = run.previous.get("files", _UNLISTED) if run.previous else []
        with run.publishing(outdated=map(glob.escape, earlier)) as folder:
            yield folder
            run.manifest["inputs"] = {str(path.parent): digest_files([path]) for path in inputs}
            written = (path for path in folder.rglob("*") if path.is_file())
            run.manifest["files"] = sorted(str(path.relative_to(folder)) for path in written)
