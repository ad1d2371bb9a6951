"""A model's searches on held-out tasks → the best value per task and seed."""

from eft.cli import run_stage
from eft.cli.search_stages import check_search, plan_search, search
from eft.config import SearchConfig
from eft.errors import UserError
from eft.runs import Upcoming
from eft.search.runner import show_outcomes
from eft.terminal import say


def main(config: SearchConfig) -> None:
    require_a_model(config)
    results = search("eval", config)
    if results is not None:
        show_outcomes(results)
        say(f"Wrote {config.out}")


def check(config: SearchConfig, upcoming: Upcoming) -> bool:
    require_a_model(config)
    return check_search(plan_search("eval", config, upcoming))


def require_a_model(config: SearchConfig) -> None:
    if not config.has_mutator:
        raise UserError("name what to evaluate: model.path=F, or endpoint.url=U endpoint.model=M")


if __name__ == "__main__":
    run_stage("eval", SearchConfig, main)
