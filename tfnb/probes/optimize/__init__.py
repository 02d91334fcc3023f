"""`Session.optimize`."""
