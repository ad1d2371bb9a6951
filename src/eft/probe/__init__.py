"""A one-step test of a mutator: it answers fixed prompts from finished searches, and the children are scored."""
