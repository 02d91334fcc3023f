"""The one place that imports OpenVINO, with its telemetry off."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tfnb.errors import Error, cause_of


@contextmanager
def _hidden(package: str) -> Iterator[None]:
    """Importing it fails meanwhile. `mock.patch.dict` would also forget what else is imported."""
    before = {package: sys.modules[package]} if package in sys.modules else {}
    sys.modules[package] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules[package]
        sys.modules.update(before)


try:
    # OpenVINO looks for this package only while it is imported. Without it, it keeps a mute stub.
    with _hidden("openvino_telemetry"):
        import openvino as ov
        import openvino.opset15 as opset
        from openvino import passes as ov_passes
except ImportError as error:
    raise Error(
        "Translation needs OpenVINO, which is an optional extra. "
        "Install it with: pip install openvino"
    ) from error

Tensor = Any  # an openvino.Output, or an openvino.Node with one output

__all__ = ["Tensor", "complaint", "opset", "ov", "ov_passes"]


def complaint(error: BaseException) -> str:
    """The line of an OpenVINO or TensorFlow error that says what is wrong."""
    lines = cause_of(error).strip().splitlines()
    return lines[-1].strip() if lines else type(error).__name__
