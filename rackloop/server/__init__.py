"""The collect agent."""
