"""What `--quantization int8` costs in quality."""
