"""The formats in which samples reach an agent."""
