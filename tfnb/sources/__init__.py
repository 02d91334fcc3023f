"""Any source, with its inputs, ready to run apart from the notebook's session."""
