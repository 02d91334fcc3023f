"""Graphs and tensors cut down to what a person can read. Nothing here needs a browser."""
