"""Works for STEPS seconds, and appends each step to the file RECORD. Work that is interrupted begins again."""

import os
import signal
import sys
import time

signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # process 1 has no default handlers
with open(os.environ["RECORD"], "a", buffering=1) as record:
    for step in range(int(os.environ["STEPS"])):
        print(step, file=record)
        time.sleep(1)
