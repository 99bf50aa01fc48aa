"""GADMA, in an interpreter of its own: python choice_peer.py SPECTRUM SECONDS OUT.jsonl

It runs as in its two-deme example, on moments, with one change of size before the split. Each new best model
is appended to the output with the CPU seconds so far, which leave out its imports.
"""

import json
import random
import sys
import tempfile
import time
from pathlib import Path

SETTINGS = """
Output directory: {folder}/out
Input data: {data}
Engine: moments
Initial structure: [2, 1]
Final structure: [2, 1]
Mutation rate: 2.35e-8
Sequence length: 4040000
Silence: True
"""


def main(data, seconds, output):
    import demes
    import numpy as np
    from gadma.cli import SettingsStorage
    from gadma.core import CoreRun, SharedDictForCoreRun
    from gadma.engines import get_engine

    best = -np.inf

    def watched(x, *arguments):
        """GADMA's own callback comes only once a generation, and not before its first 150 or so models."""
        nonlocal best
        y, spent = evaluate(x, *arguments), time.process_time() - start
        if y is not None and y > best:
            best, engine, writer = y, run.engine, get_engine("demes")
            writer.data_holder, writer.model = engine.data_holder, engine.model
            record = {
                "seconds": spent,
                "log_likelihood": float(y),
                "parameters": int(engine.model.get_number_of_parameters(x)),
                "graph": demes.dumps(writer.build_demes_graph(x, engine.get_N_ancestral(x, *arguments))),
            }
            with open(output, "a", encoding="utf-8") as stream:
                stream.write(json.dumps(record) + "\n")
        if spent > seconds:
            sys.exit()
        return y

    random.seed(1)
    np.random.seed(1)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "params").write_text(SETTINGS.format(folder=folder, data=data))
        settings = SettingsStorage.from_file(f"{folder}/params")
        Path(folder, "out").mkdir(exist_ok=True)
        settings.read_data()
        settings.ensure_global_bounds()
        run = CoreRun(1, SharedDictForCoreRun(multiprocessing=False), settings)
        evaluate, run.engine.evaluate = run.engine.evaluate, watched
        start = time.process_time()
        run.run(settings.get_optimizers_init_kwargs())


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]), sys.argv[3])
