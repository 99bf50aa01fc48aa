"""Running a moments or dadi model function on our solver.

The function runs as written, on every call, but sees stand-ins for the host that record its history
instead of integrating it. Branches on parameters therefore need no care, and the hosts are never patched.
"""

from tsneural.sfs.swap.tracing.long_steps import with_long_steps
from tsneural.sfs.swap.tracing.runs import TracedRun, Unsolvable, Untraceable
from tsneural.sfs.swap.tracing.tracer import Tracer

__all__ = ["TracedRun", "Tracer", "Unsolvable", "Untraceable", "with_long_steps"]
