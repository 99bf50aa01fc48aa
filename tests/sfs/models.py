"""Small models that several test modules use."""

from pathlib import Path

import demes
import numpy as np

import tsneural
from tsneural.sfs.spectra import rms_error

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"
TRUTH = {"N_A": 10_000, "N_B_start": 1_500, "N_B_end": 15_000, "T_split": 3_000, "m": 1e-4}


def example_model():
    return tsneural.Model(EXAMPLES / "model.yaml", EXAMPLES / "options.yaml")


def graph_of(text):
    return demes.loads(text if "time_units" in text else "time_units: generations\n" + text)


def options(**places):
    """Options from ``name="demes.A.epochs.0.start_size"``; several places are separated by spaces."""

    def nested(keys):
        key = int(keys[0]) if keys[0].isdigit() else keys[0]
        return key if len(keys) == 1 else {key: nested(keys[1:])}

    return {
        "parameters": [
            {"name": name, "values": [nested(place.split(".")) for place in text.split()]}
            for name, text in places.items()
        ]
    }


def error(spectrum, truth):
    return float(rms_error(*(np.ma.getdata(array).ravel()[1:-1] for array in (spectrum, truth))))


def poisson_sample(spectrum, seed):
    counts = np.random.default_rng(seed).poisson(spectrum.filled(0))
    return type(spectrum)(counts, pop_ids=spectrum.pop_ids)
