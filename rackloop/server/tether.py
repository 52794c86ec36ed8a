"""`python tether.py PARENT_PID PROGRAM...` becomes PROGRAM, which dies when that parent does.

A script of its own, because the agent has threads and so cannot run Python between fork and exec.
"""

import ctypes
import os
import signal
import sys

PR_SET_PDEATHSIG = 1

if __name__ == "__main__":
    parent, *command = sys.argv[1:]
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    # The parent may have died before that call.
    if os.getppid() == int(parent):
        os.execv(command[0], command)
