"""Models: finding, loading and exporting them, their chat templates, their memory, and generating with them."""
