"""Before 3.16, Keras enters each layer's name scope twice, and exports each weight twice."""

import keras

NUMBERS_SCOPES = tuple(map(int, keras.__version__.split(".")[:2])) < (3, 16)


def traced(name):
    """The name that this Keras gives to `model/layer/Op` when it traces a model."""
    *scopes, op = name.split("/")
    return "/".join([*(s + "_1" * (NUMBERS_SCOPES and s != "while") for s in scopes), op])
