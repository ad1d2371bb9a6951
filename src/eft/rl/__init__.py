"""Learning from rollouts: test-time RL."""
