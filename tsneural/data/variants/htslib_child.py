"""A script that prints the records of a BCF file, or of a region of an indexed file, as VCF text.

It runs as a process of its own because htslib writes to standard error and can abort on a damaged
file. Its arguments are the path and the region, which is empty for the whole file.
"""

import sys

HTSLIB_LOG_ERRORS = 1


def main(path: str, region: str) -> None:
    import cyvcf2

    cyvcf2.cyvcf2.set_htslib_log_level(HTSLIB_LOG_ERRORS)
    reader = cyvcf2.VCF(path, lazy=True)
    sys.stdout.writelines(map(str, reader(region) if region else reader))


if __name__ == "__main__":
    main(*sys.argv[1:])
