"""TensorFlow's file formats and tfnb's own, read into and written from plain data."""
