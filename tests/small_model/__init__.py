"""The small trained model. Copied into custom_nodes, this folder adds its loader node."""


def comfy_entrypoint():
    from .loader import SmallModelExtension

    return SmallModelExtension()
