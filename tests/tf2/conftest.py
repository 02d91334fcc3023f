import keras
import pytest
import tensorflow as tf


@pytest.fixture(autouse=True)
def fresh_keras():
    """Other tests must not find the seeds or the dtype policy that these set."""
    yield
    keras.backend.clear_session(free_memory=False)
    tf.random.set_seed(None)
