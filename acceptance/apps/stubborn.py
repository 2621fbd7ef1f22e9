"""Ignores SIGTERM. It appends to the file RECORD when that came, and ten times a second that it is alive."""

import os
import signal
import time

record = os.open(os.environ["RECORD"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def note(what: str) -> None:
    os.write(record, f"{what} {time.time()}\n".encode())


signal.signal(signal.SIGTERM, lambda *_: note("signalled"))
while True:
    note("alive")
    time.sleep(0.1)
