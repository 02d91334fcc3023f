"""`Session.trace`."""
