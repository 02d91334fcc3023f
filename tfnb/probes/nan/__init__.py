"""`Session.find_nan`."""
