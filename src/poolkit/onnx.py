"""Pooling and ROI operators for ``onnx.reference.ReferenceEvaluator(model, new_ops=OPS)``."""

from poolkit.integrations.onnx import OPS

__all__ = ["OPS"]
