"""Policies as ONNX models for Unity."""
