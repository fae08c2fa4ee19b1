"""`stemline listen`."""

from argparse import Namespace

from stemline.link.listener import listen
from stemline.link.messages import PICK, encode
from stemline.settings import load_settings


def main(args: Namespace) -> None:
    host, port = load_settings(args.config).publish.host_and_port
    shown = None
    for topic, message in listen(args.address or f"tcp://{'127.0.0.1' if host.is_unspecified else host}:{port}"):
        if topic != PICK:
            before, shown = shown, (message["run"], message["state"])
            if shown == before and not args.all:
                continue
        print(encode({"topic": topic} | message), flush=True)
