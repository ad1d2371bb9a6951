"""The settings that several stages share. Hydra composes them from conf/, and these classes check them."""

from eft.config.base import Lora, Model, ModelSource, Objective, Settings, TaskSources, UserPath, one_or_many
from eft.config.endpoint import Endpoint
from eft.config.rl import TestTimeRL
from eft.config.sandbox import Limits
from eft.config.search import MutatorConfig, PolicyConfig, PuctSettings, SearchConfig, SearchSettings
from eft.config.training import TRAINER_KEYS, TrainingConfig

__all__ = [
    "TRAINER_KEYS",
    "Endpoint",
    "Limits",
    "Lora",
    "Model",
    "ModelSource",
    "MutatorConfig",
    "Objective",
    "PolicyConfig",
    "PuctSettings",
    "SearchConfig",
    "SearchSettings",
    "Settings",
    "TaskSources",
    "TestTimeRL",
    "TrainingConfig",
    "UserPath",
    "one_or_many",
]
