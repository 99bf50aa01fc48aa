"""Run the benchmarks on one thread and print their tables: python -m tests.benchmarks [NAME ...]"""

import importlib
import os
import sys
from pathlib import Path

for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ[variable] = "1"

every = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py"))
for name in sys.argv[1:] or every:
    if name not in every:
        sys.exit(f"no benchmark is called {name}; choose from {', '.join(every)}")
    module = importlib.import_module(f"tests.benchmarks.bench_{name}")
    print(f"\n## {module.__doc__.splitlines()[0].rstrip('.')}\n")
    headings = getattr(module, "HEADINGS", ("Work", "tsneural", "Peer", "Result", "Target"))
    print("|", " | ".join(headings), "|\n" + "|---" * len(headings) + "|")
    for row in module.rows():
        print("|", " | ".join(row), "|", flush=True)
