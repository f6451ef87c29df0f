"""A script that kills a process after a time: `watchdog.py PID SECONDS MESSAGE`.

MPI's start holds Python's global lock while it waits for the other ranks. So no thread and no
signal handler of that process could end the wait and say why.
"""

import os
import select
import signal
import sys
import time

if __name__ == "__main__":
    process, seconds, message = sys.argv[1:]
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    ended, _, _ = select.select([sys.stdin], [], [], int(seconds))  # Its end closes our input.
    if not ended and os.getppid() == int(process):
        print(message, file=sys.stderr, flush=True)
        time.sleep(0.2)  # A launcher drops the output that it has not read when the job ends.
        os.kill(int(process), signal.SIGKILL)
