"""Where the task folders of the open-galapagos package are. None of the package's own code is imported."""

from importlib.metadata import distribution
from pathlib import Path


def galapagos_folder() -> Path:
    """The folder that holds one folder for each of the package's tasks."""
    return Path(str(distribution("open-galapagos").locate_file("galapagos/tasks")))
