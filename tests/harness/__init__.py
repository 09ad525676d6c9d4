"""Sets up and drives a real ComfyUI, for the tests, the benchmarks and generate.py."""
