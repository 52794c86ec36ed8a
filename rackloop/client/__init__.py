"""Talking to an agent over HTTP."""
