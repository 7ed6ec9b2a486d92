"""Answers that need other posteriors too."""
