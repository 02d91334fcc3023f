"""Questions about the graph that need no run."""
