"""The live graph, its runs and its state."""
