"""Whole jobs, from files to a folder or to scores: what the commands run."""
