"""SFT and KTO: the plan, the step, and resuming."""
