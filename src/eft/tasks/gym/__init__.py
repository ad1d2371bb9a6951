"""Gymnasium environments as tasks: the program is a policy, and its value is its mean return."""
