"""tsinfer followed by tsdate, as a function and as a whole process."""

import sys

import numpy as np


def infer_and_date(data, mutation_rate):
    import tsdate
    import tsinfer

    inferred = tsinfer.infer(data, num_threads=0)
    return tsdate.date(tsdate.preprocess_ts(inferred, erase_flanks=False), mutation_rate=mutation_rate)


def variant_data(genotypes, positions, length):
    """The genotypes as VCF Zarr in memory, so that reading a file is no part of the peers' time."""
    import tsinfer
    import zarr

    calls = genotypes.reshape(len(genotypes), -1, 2)
    group = zarr.group()
    group.array("call_genotype", calls, chunks=(10_000, *calls.shape[1:]))
    group["call_genotype_phased"] = np.ones(calls.shape[:2], bool)
    group["variant_position"] = positions.astype(int)
    group["variant_allele"] = np.tile(["C", "T"], (len(calls), 1))
    group["sample_id"] = np.arange(calls.shape[1]).astype(str)
    return tsinfer.VariantData(group, np.full(len(calls), "C"), sequence_length=int(length))


if __name__ == "__main__":
    source, output, rate = sys.argv[1:]
    with np.load(source) as arrays:
        data = variant_data(arrays["genotypes"], arrays["positions"], int(arrays["length"]))
    infer_and_date(data, float(rate)).dump(output)
