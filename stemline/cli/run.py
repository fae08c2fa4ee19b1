"""`stemline run`."""

import signal
from argparse import Namespace
from threading import Event, Thread


def main(args: Namespace) -> None:
    stop = Event()

    def finish(number: int, _: object) -> None:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C again ends even a daemon that is stuck
        Thread(target=stop.set).start()  # the code interrupted may hold the event's lock

    signal.signal(signal.SIGTERM, finish)
    signal.signal(signal.SIGINT, finish)
    # These imports are slow, so they come after the handlers.
    from stemline.daemon.service import serve
    from stemline.settings import load_settings

    serve(load_settings(args.config, detector={"model": args.model, "device": args.device}), stop)
