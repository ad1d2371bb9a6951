"""A model's searches on held-out tasks → the best value per task and seed."""

from eft.cli import run_stage
from eft.cli.searches import search
from eft.config import Searching
from eft.errors import UserError
from eft.terminal import say, show_outcomes


def main(config: Searching) -> None:
    if not config.has_mutator:
        raise UserError("name what to evaluate: model.path=F, or endpoint.url=U endpoint.model=M")
    results = search("eval", config)
    if config.dry_run:
        return
    show_outcomes(results)
    say(f"Wrote {config.out}")


if __name__ == "__main__":
    run_stage("eval", Searching, main)
