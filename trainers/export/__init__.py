"""Policies as ONNX models for Unity."""

__all__: list[str] = []
