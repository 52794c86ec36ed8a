"""Operators, which turn stored series into new ones."""
