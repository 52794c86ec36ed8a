"""Samples in CSV and TSV files: reading them as people save them, and writing them."""
