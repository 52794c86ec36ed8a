"""The rackloop command."""
