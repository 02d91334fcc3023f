"""A bridge from TensorFlow to OpenVINO. ``s.translate`` uses it; import it to add a rule."""

from tfnb.translate import rules as _rules  # noqa: F401  (fills the table)
from tfnb.translate.backend import opset
from tfnb.translate.op import Op
from tfnb.translate.table import rule, supported_ops

__all__ = ["Op", "opset", "rule", "supported_ops"]
