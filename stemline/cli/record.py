"""`stemline record`: the daemon, with [record] given on the command line."""

from argparse import Namespace

from stemline.cli import run


def main(args: Namespace) -> None:
    run.main(args, record={"path": args.folder, "max_gb": args.max_gb})
