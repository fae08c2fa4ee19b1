"""Tells systemd what the daemon is doing, by the protocol of sd_notify(3)."""

import os
import socket
from contextlib import suppress

PATIENCE_S = 1


def notify(**fields: object) -> None:
    """Does nothing outside a service. Routine messages never wait, as they share a thread with the robot's status."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        message = "\n".join(f"{name}={' '.join(str(value).splitlines())}" for name, value in fields.items())
        # If systemd cannot be reached, its own timeouts say so.
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as link:
            link.settimeout(0 if fields.keys() <= {"WATCHDOG", "STATUS"} else PATIENCE_S)
            link.sendto(message.encode(errors="replace"), f"\0{address[1:]}" if address[0] == "@" else address)
