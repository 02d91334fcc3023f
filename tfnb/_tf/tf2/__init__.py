"""TensorFlow 2's meaning for the code of a cell, which builds in a TensorFlow 1 graph.

Each module lists patches. They hold while a cell is open, and act only on that cell's thread.
"""
