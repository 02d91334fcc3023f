"""`Session.placement`."""
