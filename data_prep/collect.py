"""A teacher's searches on training tasks → transitions for `eft prepare`."""

from eft.cli import run_stage
from eft.cli.search_stages import check_search, plan_search, search
from eft.config import SearchConfig
from eft.runs import Upcoming
from eft.search.results import AttemptCounts
from eft.terminal import say


def main(config: SearchConfig) -> None:
    config = with_a_teacher(config)
    if config.scripted:
        say("The teacher is the scripted mutator, which changes one number at a time. It is not a model.")
    found = search("collect", config)
    if found is None:
        return
    outcomes = sum((result.outcomes or AttemptCounts() for result in found.results), AttemptCounts())
    say(
        f"{outcomes.total} attempts in {len(found.results)} searches: Imp {outcomes.imp}, NC {outcomes.nc}, "
        f"Reg {outcomes.reg}, invalid {outcomes.invalid}.\nWrote {config.out}"
    )


def check(config: SearchConfig, upcoming: Upcoming) -> bool:
    return check_search(plan_search("collect", with_a_teacher(config), upcoming))


def with_a_teacher(config: SearchConfig) -> SearchConfig:
    return config if config.has_mutator else config.model_copy(update={"scripted": True})


if __name__ == "__main__":
    run_stage("collect", SearchConfig, main)
