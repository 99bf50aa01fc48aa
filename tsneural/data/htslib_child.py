"""A script that prints a BCF file, or a region of an indexed file, as VCF text.

It runs as a process of its own because htslib writes to standard error and can abort on a damaged
file. Arguments: ``PATH`` for the header, or ``PATH CONTIG START END`` for records (CONTIG "" for all).
"""

import sys

# Where the data could be wrong, cyvcf2 only ends its iteration; the parent reads htslib's message.
HTSLIB_LOG_ERRORS = 1


def main(path: str, *span: str) -> None:
    import cyvcf2

    cyvcf2.cyvcf2.set_htslib_log_level(HTSLIB_LOG_ERRORS)
    reader = cyvcf2.VCF(path, lazy=True)
    if not span:
        sys.stdout.write(reader.raw_header)
        return
    contig, start, end = span
    sys.stdout.writelines(map(str, reader(f"{contig}:{start}-{end}") if contig else reader))


if __name__ == "__main__":
    main(*sys.argv[1:])
