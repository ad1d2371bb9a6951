"""Learning from rollouts: test-time RL."""

from eft.models import hardware  # noqa: F401  (it must set the device up before TRL imports DeepSpeed)
