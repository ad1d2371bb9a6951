"""Who writes the replies: other people's servers, a vLLM of our own, or a script."""
