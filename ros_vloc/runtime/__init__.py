"""One small interface over TensorRT, torch on CUDA and OpenVINO."""
