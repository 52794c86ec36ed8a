"""Sensors in: sources, the pusher with its spool, and the wire formats."""
