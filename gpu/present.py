"""Stops unless this Python's torch has a CUDA device. It needs no feedframe, so it can run before the build."""

import sys


def require_gpu():
    try:
        import torch
    except ImportError:
        sys.exit(f"The GPU checks need torch, which {sys.executable} lacks. Name another: make gpu PYTHON=...")
    if not torch.cuda.is_available():
        sys.exit(f"The GPU checks need a CUDA device, and torch {torch.__version__} finds none. Nothing was checked.")


if __name__ == "__main__":
    require_gpu()
