"""`Session.export` and `Session.write_events`."""
