"""Trains a small test model and writes its weights into small_model/.

Run `python tests/train_small_model.py unet`, or `flux`. Each takes about 45 minutes on a CPU with
bfloat16.
"""

import argparse

from harness.environment import enter_environment

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=("unet", "flux"), nargs="?", default="unet")
    kind = parser.parse_args().kind
    enter_environment()
    from harness.in_process import import_comfyui

    import_comfyui()
    from small_model.training import main

    main(kind)
