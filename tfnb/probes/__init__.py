"""Questions about what the runtime really does. All but a trace work on a copy of the graph."""
