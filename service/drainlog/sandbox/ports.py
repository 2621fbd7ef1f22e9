"""Free loopback ports for servers that cannot be handed an open socket."""

import random
import socket

from drainlog.errors import Unreachable

LOOPBACK = "127.0.0.1"
# Below the kernel's ephemeral range, so that no outgoing connection takes a port while its server restarts.
PORTS = range(15_000, 32_000)
MAX_PORTS_TRIED = 200


def is_free(port: int) -> bool:
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError:
        return False
    return True


def free_ports(count: int) -> list[int]:
    found = []
    for port in random.SystemRandom().sample(PORTS, MAX_PORTS_TRIED):  # a test may have seeded `random`
        if is_free(port):
            found.append(port)
        if len(found) == count:
            return found
    raise Unreachable(f"Cannot listen on {LOOPBACK}: {MAX_PORTS_TRIED} ports were refused. Is loopback up?")
