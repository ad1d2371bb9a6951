"""What a training run depends on, worked out without importing torch, so that a finished one is known at once."""

from pathlib import Path
from typing import Any

from eft.config import TrainingConfig
from eft.data.prepared import Prepared
from eft.data.where import Where
from eft.errors import UserError
from eft.identity import Identity, digest, digest_files
from eft.migration import weights_hash
from eft.models import claim_device
from eft.models.checkpoints import TINY, hash_model, locate, model_parts
from eft.runs import NOTHING_UPCOMING, Upcoming, is_finished, read_manifest


def digest_chat_data(path: Path, data: Prepared) -> str:
    """A hash of the chats, and of the passages for which a chat is left out."""
    if not path.is_file():
        raise UserError(f"chat_data={path} is not a file")
    chats = digest_files([path])
    held_out = data.held_out_passages()
    return digest(chats, held_out) if held_out else chats


def identify_training(stage: str, config: TrainingConfig, upcoming: Upcoming = NOTHING_UPCOMING) -> Identity:
    weights = config.model.weights
    inputs = {}
    if config.where:
        Where.parse(config.where)
    if not upcoming.includes(config.data):
        data = Prepared.open(config.data)
        files = [digest_files(data.files(stage, split)) for split in ("train", "validation")]
        inputs["data"] = digest(files, data.training_tasks(config.num_tasks, config.seed))
        if config.chat_data:
            inputs["data"] = digest(inputs["data"], digest_chat_data(config.chat_data, data))
    if not upcoming.includes(weights):
        inputs["weights"] = TINY if weights == TINY else hash_model(locate(weights))

    def inputs_in_format_1() -> dict[str, Any]:
        from eft.models.chat import load_tokenizer
        from eft.models.weights import model_folder
        from eft.training.samples import split_key

        if upcoming.includes(config.data, weights):
            return {}
        folder = model_folder(weights)
        key = split_key(Prepared.open(config.data), stage, "train", load_tokenizer(folder))
        return {"data": key, "weights": weights_hash(model_parts(folder))}

    return Identity.of(stage, config, inputs, inputs_in_format_1)


def is_trained(stage: str, config: TrainingConfig) -> bool:
    """Whether this very run has finished. The weights are read only if some run has."""
    finished = (read_manifest(config.out) or {}).get("finished")
    return bool(finished) and not config.dry_run and is_finished(config.out, identify_training(stage, config))


def check_training(stage: str, config: TrainingConfig, upcoming: Upcoming) -> bool:
    """Whether the run has finished. If not, raise now whatever can be foreseen to stop it."""
    finished = is_finished(config.out, identify_training(stage, config, upcoming))
    if finished and not upcoming.includes(config.data, config.model.weights):
        return True

    claim_device()
    from eft.training.arguments import check_arguments

    check_arguments(stage, config)
    return False
