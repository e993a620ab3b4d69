"""Metrics by group, their gaps and verdicts, with intervals over patients. Needs neither torch nor Ray."""
