"""`stemline train`."""

from argparse import Namespace
from importlib.util import find_spec

from stemline.errors import StemlineError


def main(args: Namespace) -> None:
    if find_spec("torch") is None:
        raise StemlineError("training needs PyTorch; install Stemline with its `train` extra: pip install '.[train]'")
    from stemline.training.bundled import train_on_simulator

    train_on_simulator(args.out, args.steps, args.seed)
