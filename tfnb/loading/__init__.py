"""`Session.load`: a model from outside becomes a cell."""
