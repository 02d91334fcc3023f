"""IPython's magics, and which notebook cell is which."""
