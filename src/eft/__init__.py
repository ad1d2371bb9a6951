"""Evolution Fine-Tuning: from search logs to an evaluated checkpoint."""
