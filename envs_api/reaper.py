"""A program that kills the processes listed on its input, once that input closes.

Each line is a process id, and the seconds that it may take to end by itself. The input closes when
the trainer ends, even if it was killed.
"""

import os
import sys
import time
from contextlib import suppress

if __name__ == "__main__":
    if hasattr(os, "fork") and os.fork():  # so that it is not among the trainer's children
        sys.exit()

    import psutil

    listed = []
    for line in sys.stdin:
        with suppress(psutil.Error):
            listed.append((float(line.split()[1]), psutil.Process(int(line.split()[0]))))
    closed_at = time.monotonic()
    for patience, process in sorted(listed, key=lambda pair: pair[0]):
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            _, left = psutil.wait_procs(family, max(closed_at + patience - time.monotonic(), 0))
            for member in left:
                with suppress(psutil.Error):
                    member.kill()
