"""A teacher's searches on training tasks → transitions for `eft prepare`."""

from collections import Counter

from eft.cli import run_stage
from eft.cli.searches import search
from eft.config import Searching
from eft.terminal import say


def main(config: Searching) -> None:
    if not (config.weights or config.endpoint.url):
        say("The teacher is the scripted mutator, which changes one number at a time. It is not a model.")
        config = config.model_copy(update={"scripted": True})
    results = search("collect", config)
    if config.dry_run:
        return
    outcomes = sum((Counter(result["outcomes"]) for result in results), Counter())
    say(
        f"{outcomes.total()} attempts in {len(results)} searches: Imp {outcomes['imp']}, NC {outcomes['nc']}, "
        f"Reg {outcomes['reg']}, invalid {outcomes['invalid']}.\nWrote {config.out}"
    )


if __name__ == "__main__":
    run_stage("collect", Searching, main)
