"""The detector on an NVIDIA GPU: TensorRT, then decode and NMS in CUDA."""
