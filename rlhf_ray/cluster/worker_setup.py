"""A private Ray's workers import this as they start. Nothing else may.

They begin with SIGTERM blocked, and so would any simulator that an env starts and later
terminates. A handler that does nothing spares the worker too, but isn't handed down.
"""

import os
import signal
import sys

from rlhf_ray.ray_compat import keep_worker_sigterm_handler

if sys.platform != "win32":
    keep_worker_sigterm_handler()
    signal.signal(signal.SIGTERM, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})
    os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
