"""Loading TensorFlow without its remarks about a GPU driver that is not there."""

import ctypes
import os
import re
import sys
from functools import cache
from traceback import walk_tb

from tfnb._tf import logs
from tfnb.errors import Error

_NOISE = re.compile(
    rb"^WARNING: All log messages before absl::InitializeLog.*\n"
    rb"|^I\d{4} .*\n"  # some come before TensorFlow reads its log level
    rb"|^.*failed call to cuInit.*\n" + logs.SOURCE_TRACE,
    re.M,
)
BACKEND_REMEDY = (
    'Set KERAS_BACKEND=tensorflow, or "backend" in ~/.keras/keras.json, and restart the kernel.'
)


@cache
def load_tensorflow() -> None:
    try:
        _import_quietly()
        import keras  # noqa: F401
    except ImportError as error:
        modules = (frame.f_globals["__name__"] for frame, _ in walk_tb(error.__traceback__))
        if "keras.src.backend" not in modules:
            raise
        raise Error(f"Keras cannot load its backend ({error}). {BACKEND_REMEDY}") from None


def _import_quietly() -> None:
    """Import it and let it look for GPUs. Pass on its warnings, but for the lack of a driver.

    Nothing is done where a driver exists, or where the user has asked for the whole log.
    """
    if sys.platform != "linux" or os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "0" or _has_driver():
        return
    with logs.without(_NOISE):
        import tensorflow as tf

        tf.config.list_physical_devices()


def _has_driver() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True
