"""The script that the sandbox runs as judge. It compiles the script for each job, so the code is in a module."""

from eft.tasks.gym.episodes import judge

__all__ = ["judge"]
