"""Samples at rest: catalogue, journal, head, blocks, backends and PromQL."""
