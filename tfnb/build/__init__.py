"""From cell code to records: the draft, cells and their history, and the node buffer."""
