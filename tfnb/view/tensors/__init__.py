"""One tensor's value, as text, statistics and slices; and feeds for the explorer."""
