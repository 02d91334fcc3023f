"""Source text run as cells that share one namespace, as a notebook's do."""

import keras
import numpy as np
import tensorflow as tf


def namespace():
    return {"tf": tf, "v1": tf.compat.v1, "keras": keras, "np": np}


class Cells:
    def __init__(self, session):
        self.s = session
        self.names = namespace()

    def __call__(self, name, source):
        with self.s.cell(name) as report:
            exec(source, self.names)
        return report

    def __getitem__(self, name):
        return self.names[name]

    def run(self, name, **feeds):
        return self.s.run(self[name], {self[key]: value for key, value in feeds.items()})
