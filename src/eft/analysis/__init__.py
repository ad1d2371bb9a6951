"""Comparing evaluations: statistics, figures and the report."""
