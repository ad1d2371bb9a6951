"""Online RL after SFT or KTO, on prompts from many tasks' searches, rewarded by the gain over the parent.

accelerate launch train/rl.py model=qwen3.5-9b model.path=outputs/qwen3.5-9b/kto/model parents=outputs/collect
"""

from eft.cli import run_stage
from eft.cli.search_stages import ask_the_endpoint, settle_model
from eft.config.rl import OnlineRL
from eft.models import claim_device
from eft.rl.plan import RLPlan, identify_rl, starting_folder
from eft.runs import NOTHING_UPCOMING, Upcoming, is_finished
from eft.search.event_loop import run_to_the_end
from eft.terminal import is_main_process, say
from eft.tracking import use_wandb


def main(config: OnlineRL) -> None:
    # Leave out the held-out tasks, and fix the order of the prompts.
    plan = RLPlan.make(config)
    say(plan.describe())
    if config.dry_run:
        return
    settle_model(config, config.model.weights, NOTHING_UPCOMING)  # refuses a thinking mode that it lacks
    if not is_finished(config.out, identify_rl(config, plan)):
        train(plan)
    say(f"The model is in {config.out / 'model'}")


def train(plan: RLPlan) -> None:
    claim_device()
    # These take seconds to import, so a mistake in the config is reported first.
    from eft.models.hardware import leave_ranks
    from eft.rl.actor import join_ranks
    from eft.rl.many_tasks import learn_alongside, learn_and_save

    join_ranks()
    if is_main_process():
        learn_and_save(plan)
    else:
        learn_alongside(plan)
    leave_ranks()


def check(config: OnlineRL, upcoming: Upcoming) -> bool:
    settle_model(config, config.model.weights, upcoming)
    starting_folder(config, upcoming)
    plan = None if upcoming.includes(*config.parents) else RLPlan.make(config, upcoming)
    finished = is_finished(config.out, identify_rl(config, plan, upcoming))
    if finished and not upcoming.includes(config.model.weights, *config.parents):
        return True
    use_wandb(config.wandb)
    if config.endpoint.url:
        run_to_the_end(ask_the_endpoint(config))
    return False


if __name__ == "__main__":
    run_stage("rl", OnlineRL, main)
