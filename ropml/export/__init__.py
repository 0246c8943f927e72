"""A study's model as ONNX graphs that run without ropml."""
