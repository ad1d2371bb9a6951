"""A place to run candidates: this machine, or a cluster."""

from typing import Protocol

from eft.sandbox.job import ForkerSetup, Job, Outcome

Side = tuple[Job, ForkerSetup]  # of a conversation


class Place(Protocol):
    """Jobs come with the access that their task asks for. The machine that runs one adds what the user has granted."""

    @property
    def workers(self) -> int:
        """How many candidates run at once. On a cluster it is known once that is open, and follows its nodes."""

    async def open(self) -> None:
        """Raise a UserError, and leave nothing running, unless candidates can be confined here."""

    async def close(self) -> None: ...

    async def run(self, job: Job) -> Outcome:
        """Wait for a core, and run the job. Cancelling this stops it."""

    async def converse(self, first: Side, second: Side) -> tuple[Outcome, Outcome]:
        """Run two jobs that share nothing but a pair of pipes. The first is stopped if it outlasts the second."""
