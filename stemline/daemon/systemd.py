"""Tells systemd what the daemon is doing, by the protocol of sd_notify(3)."""

import os
import socket
from contextlib import suppress


def notify(**fields: object) -> None:
    """Never blocks, and does nothing outside a service."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        message = "\n".join(f"{name}={' '.join(str(value).splitlines())}" for name, value in fields.items())
        # If systemd cannot be reached, its own timeouts say so.
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as link:
            link.sendto(message.encode(errors="replace"), f"\0{address[1:]}" if address[0] == "@" else address)
