"""Tasks: a statement, a starting program and a verifier. Each family is one folder under catalog/."""
