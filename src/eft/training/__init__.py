"""SFT and KTO: the plan, the step, and resuming."""

from eft.models import hardware  # noqa: F401  (it must set the device up before TRL imports DeepSpeed)
