"""Runs untrusted programs confined, and returns only the plain data that they produce."""
