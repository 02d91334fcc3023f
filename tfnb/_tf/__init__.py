"""The only package that touches TensorFlow's or Keras's private API.

``tests/_tf`` holds a contract test for what each module leans on.
"""
