"""Trains the small test model and writes small_model/weights.safetensors.

Run `python tests/train_small_model.py`. It takes about 45 minutes on a CPU with bfloat16.
"""

from harness.environment import enter_environment

if __name__ == "__main__":
    enter_environment()
    from harness.in_process import import_comfyui

    import_comfyui()
    from small_model.training import main

    main()
