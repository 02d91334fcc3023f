"""The one place that imports OpenVINO, with its telemetry off."""

import os
import sys
from typing import Any

from tfnb.errors import Error, cause_of

# `import openvino` reports itself over the network, unless this package is missing or opted out.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"

try:
    import openvino as ov
    import openvino.opset15 as opset
    from openvino import passes as ov_passes
except ImportError as error:
    raise Error(
        "Translation needs OpenVINO, which is an optional extra. "
        "Install it with: pip install 'tfnb[openvino]'"
    ) from error

Tensor = Any  # an openvino.Output, or an openvino.Node with one output

__all__ = ["Tensor", "complaint", "opset", "ov", "ov_passes"]


def complaint(error: BaseException) -> str:
    """The line of an OpenVINO or TensorFlow error that says what is wrong."""
    lines = cause_of(error).strip().splitlines()
    return lines[-1].strip() if lines else type(error).__name__
