"""Monitoring and operational data analytics for HPC centres."""
