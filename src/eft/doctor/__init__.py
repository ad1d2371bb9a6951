"""Tries this machine: its driver and tools, each kernel, and a few real training steps."""
