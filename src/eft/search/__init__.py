"""The evolutionary search: OpenEvolve's database and prompts, under our own loop."""
