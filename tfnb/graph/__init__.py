"""Graphs as plain data: snapshots, order, fingerprints and diffs. Nothing here runs an op."""
