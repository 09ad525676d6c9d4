"""Sets up and drives a real ComfyUI, for the tests, the benchmarks and generate.py."""


def comfy_entrypoint():
    """Copied into custom_nodes, this folder adds a loader of random networks."""
    from .loader import RandomModelExtension

    return RandomModelExtension()
