"""`Session.save` and `Session.open`."""
