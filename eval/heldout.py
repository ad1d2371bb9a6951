"""A model's searches on held-out tasks → the best value per task and seed."""

from eft.cli import run_stage
from eft.config import Searching
from eft.errors import UserError
from eft.mutators import search
from eft.terminal import say, show_table


def main(config: Searching) -> None:
    if not config.has_mutator:
        raise UserError("name what to evaluate: model.path=F, or endpoint.url=U endpoint.model=M")
    results = search("eval", config)
    if config.dry_run:
        return
    show_table(
        ["task", "seed", "start", "best", "Imp", "NC", "Reg", "invalid"],
        [(r["task"], r["seed"], f"{r['initial']:.6g}", f"{r['best']:.6g}", *r["outcomes"].values()) for r in results],
    )
    say(f"Wrote {config.out}")


if __name__ == "__main__":
    run_stage("eval", Searching, main)
