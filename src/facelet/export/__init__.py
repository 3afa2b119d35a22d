"""From a PyTorch backbone to float and int8 TFLite and ONNX files."""
