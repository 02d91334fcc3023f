"""Small Keras models for the tests of pictures."""

import keras
import tensorflow as tf
from keras import layers

import tfnb


def five_layers():
    image = keras.Input((12, 12, 1), name="image")
    x = layers.Conv2D(4, 3, activation="relu", name="conv")(image)
    x = layers.Flatten(name="flat")(layers.BatchNormalization(name="norm")(x))
    x = layers.Dense(8, activation="relu", name="hidden")(x)
    return keras.Model(image, layers.Dense(3, activation="softmax", name="out")(x), name="net")


def trained_in_cells():
    """A session, and the reports of its two cells. The first layer is called twice."""
    session = tfnb.Session()
    with session.cell("model") as model:
        x = tf.compat.v1.placeholder(tf.float32, [None, 4], name="x")
        first, second = layers.Dense(3, "relu", name="dense"), layers.Dense(2, name="dense_1")
        y = second(first(x) + first(2 * x))
    with session.cell("training") as training:
        weights = [*first.trainable_variables, *second.trainable_variables]
        gradients = tf.gradients(tf.reduce_mean(y, name="loss"), [w.value for w in weights])
        keras.optimizers.Adam(name="adam").apply_gradients(zip(gradients, weights, strict=True))
    return session, model, training
