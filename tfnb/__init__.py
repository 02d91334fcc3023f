"""A TensorFlow graph that grows with a Jupyter notebook.

In a notebook, start with ``%load_ext tfnb``; elsewhere, with `tfnb.Session`.
"""

from tfnb.errors import Error

__all__ = ["Error"]
