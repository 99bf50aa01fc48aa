"""The compiled parser of VCF data lines. Every loop stops at the newline that ends each line."""

import numpy as np

from tsneural.data.variants.records import ABSENT, MAX_ALLELES, MAX_PLOIDY, MISSING
from tsneural.jit import jit

PARSED, FEW_COLUMNS, MANY_COLUMNS, BAD_POSITION, BAD_GENOTYPE, NO_SUCH_ALLELE, HIGHER_PLOIDY = range(7)
PROBLEMS = {
    FEW_COLUMNS: "has fewer tab-separated columns than the header; the file may be truncated",
    MANY_COLUMNS: "has more columns than the header",
    BAD_POSITION: "has a POS that is not a whole number",
    BAD_GENOTYPE: "has a genotype that is not like 0|1, 0/1, 1 or ./.; the file may be truncated",
    NO_SUCH_ALLELE: "has a genotype with an allele that ALT does not list",
    HIGHER_PLOIDY: f"has a ploidy over the limit of {MAX_PLOIDY}",
}

TAB, NEWLINE, SPACE, QUOTE, COMMA, DOT, SLASH, BAR, COLON, SEMICOLON, ZERO, NINE = b'\t\n ",./|:;09'
A, D, E, G, H, N, O, P, S, T, EQUALS, LESS, STAR = b"ADEGHNOPST=<*"  # noqa: E741
CHROM, POS, REF, ALT, FILTER, INFO, FORMAT = 0, 1, 3, 4, 6, 7, 8
NUM_FIXED_COLUMNS = 9
MAX_POSITION_DIGITS = 15


@jit
def parse_lines(
    text: np.ndarray,
    slot_of_sample: np.ndarray,
    contig_spans: np.ndarray,
    positions: np.ndarray,
    passed: np.ndarray,
    letters: np.ndarray,
    ancestral: np.ndarray,
    calls: np.ndarray,
    unphased: np.ndarray,
    no_reads: np.ndarray,
    reference_span: np.ndarray,
    info_spans: np.ndarray,
) -> tuple[int, int, int, int]:
    """Fill the arrays from whole lines. Return the status and the lines, records and contig runs read.

    ``slot_of_sample`` gives each sample's place in ``calls``, or -1 to pass over it. A row of
    ``contig_spans`` holds a run's first record and where its name starts and ends in ``text``.
    """
    starts = np.empty(NUM_FIXED_COLUMNS, np.int64)
    ends = np.empty(NUM_FIXED_COLUMNS, np.int64)
    at = line = record = runs = 0
    while at < len(text):
        while text[at] in (TAB, SPACE):
            at += 1
        if text[at] != NEWLINE:
            at = _split_fixed_columns(text, at, starts, ends)
            if at < 0:
                return FEW_COLUMNS, line, record, runs
            name = text[starts[CHROM] : ends[CHROM]]
            if runs == 0 or not _equal(name, text[contig_spans[runs - 1, 1] : contig_spans[runs - 1, 2]]):
                contig_spans[runs, 0] = record
                contig_spans[runs, 1] = starts[CHROM]
                contig_spans[runs, 2] = ends[CHROM]
                runs += 1
            positions[record] = _position(text, starts[POS], ends[POS])
            if positions[record] < 0:
                return BAD_POSITION, line, record, runs
            passed[record] = _passed(text, starts[FILTER], ends[FILTER])
            letters[record, 0] = _upper(text[starts[REF]]) if ends[REF] - starts[REF] == 1 else 0
            num_alleles = _alternate_alleles(text, starts[ALT], ends[ALT], letters[record])
            ancestral[record] = _ancestral_letter(text, starts[INFO], ends[INFO])
            info_spans[record, 0], info_spans[record, 1] = starts[INFO], ends[INFO]
            if text[starts[ALT]] in (DOT, LESS) and _lists_no_allele(text, starts[ALT], num_alleles):
                last = _end_position(text, starts[INFO], ends[INFO])
                reference_span[record] = max(last - positions[record], 0) + 1
            has_calls = text[starts[FORMAT]] == G and text[starts[FORMAT] + 1] == T
            depths = (
                _depth_fields(text, starts[FORMAT], ends[FORMAT]) if ends[FORMAT] - starts[FORMAT] > 2 else 0
            )
            status, at = _samples(
                text,
                at,
                slot_of_sample,
                has_calls,
                depths,
                num_alleles,
                calls[record],
                unphased[record],
                no_reads[record],
            )
            if status != PARSED:
                return status, line, record, runs
            record += 1
        at += 1
        line += 1
    return PARSED, line, record, runs


@jit
def _split_fixed_columns(text: np.ndarray, at: int, starts: np.ndarray, ends: np.ndarray) -> int:
    """Find the columns up to FORMAT and return the place of the tab after them, or -1."""
    for column in range(NUM_FIXED_COLUMNS):
        start = at
        while text[at] != TAB:
            if text[at] == NEWLINE:
                return -1
            at += 1
        end = at
        while start < end and text[start] in (QUOTE, SPACE):  # spreadsheets quote cells with commas
            start += 1
        while start < end and text[end - 1] in (QUOTE, SPACE):
            end -= 1
        starts[column], ends[column] = start, end
        at += 1
    return at - 1


@jit
def _equal(first: np.ndarray, second: np.ndarray) -> bool:
    if len(first) != len(second):
        return False
    for i in range(len(first)):  # noqa: SIM110 (numba compiles no generators)
        if first[i] != second[i]:
            return False
    return True


@jit
def _upper(letter: int) -> int:
    return letter - 32 if 97 <= letter <= 122 else letter


@jit
def _position(text: np.ndarray, start: int, end: int) -> int:
    if not 0 < end - start <= MAX_POSITION_DIGITS:
        return -1
    value = 0
    for at in range(start, end):
        if not ZERO <= text[at] <= NINE:
            return -1
        value = 10 * value + text[at] - ZERO
    return value


@jit
def _passed(text: np.ndarray, start: int, end: int) -> bool:
    if end - start != 4:
        return end == start or (end - start == 1 and text[start] == DOT)
    word = (_upper(text[start]), _upper(text[start + 1]), _upper(text[start + 2]), _upper(text[start + 3]))
    return word == (P, A, S, S)


@jit
def _alternate_alleles(text: np.ndarray, start: int, end: int, letters: np.ndarray) -> int:
    count = 1
    for at in range(start, end + 1):
        if at == end or text[at] == COMMA:
            if at - start == 1 and count < MAX_ALLELES - 1:
                letters[count] = _upper(text[start])
            count += 1
            start = at + 1
    return count


@jit
def _ancestral_letter(text: np.ndarray, start: int, end: int) -> int:
    for at in range(start, end - 3):
        is_key = text[at] == A and text[at + 1] == A and text[at + 2] == EQUALS
        if is_key and (at == start or text[at - 1] == SEMICOLON):
            is_one_letter = at + 4 == end or text[at + 4] in (BAR, SEMICOLON)  # 1000 Genomes writes t|||
            return _upper(text[at + 3]) if is_one_letter and text[at + 3] != DOT else 0
    return 0


@jit
def _lists_no_allele(text: np.ndarray, at: int, num_alleles: int) -> bool:
    """Whether ALT is ``.``, or only the ``<*>`` or ``<NON_REF>`` of a gVCF."""
    if num_alleles > 2 or text[at] != LESS:
        return num_alleles == 2 and text[at] == DOT and text[at + 1] in (TAB, QUOTE, SPACE)
    return text[at + 1] == STAR or (text[at + 1] == N and text[at + 2] == O)


@jit
def _end_position(text: np.ndarray, start: int, end: int) -> int:
    for at in range(start, end - 4):
        is_key = text[at] == E and text[at + 1] == N and text[at + 2] == D and text[at + 3] == EQUALS
        if is_key and (at == start or text[at - 1] == SEMICOLON):
            stop = at + 4
            while stop < end and text[stop] != SEMICOLON:
                stop += 1
            return _position(text, at + 4, stop)
    return -1


@jit
def _depth_fields(text: np.ndarray, start: int, end: int) -> int:
    """Return a bit for each field of FORMAT that is DP or AD, or 0 if a dosage shows imputed calls."""
    bits = field = 0
    for at in range(start + 2, end + 1):
        if at == end or text[at] == COLON:
            key = (text[at - 2], text[at - 1])
            is_short = text[at - 3] == COLON
            if (key == (D, S) and (is_short or text[at - 3] == H)) or (is_short and key == (G, P)):
                return 0
            if is_short and field < 62 and (key == (D, P) or key == (A, D)):
                bits |= 1 << field
            field += 1
    return bits


@jit
def _samples(
    text: np.ndarray,
    at: int,
    slot_of_sample: np.ndarray,
    has_calls: bool,
    depths: int,
    num_alleles: int,
    calls: np.ndarray,
    unphased: np.ndarray,
    no_reads: np.ndarray,
) -> tuple[int, int]:
    """Read a line's sample columns from the tab at ``at``. Return the status and the newline's place."""
    max_ploidy = calls.shape[1]
    for slot in slot_of_sample:
        if text[at] != TAB or text[at + 1] == NEWLINE:
            return FEW_COLUMNS, at
        at += 1
        if slot >= 0 and has_calls:
            while text[at] in (QUOTE, SPACE):
                at += 1
            if text[at] in (BAR, SLASH):  # VCF 4.4 may give the first allele's phase
                at += 1
            copy = 0
            while True:
                if copy == max_ploidy:
                    return HIGHER_PLOIDY, at
                if ZERO <= text[at] <= NINE:
                    allele = 0
                    while ZERO <= text[at] <= NINE:
                        allele = 10 * allele + text[at] - ZERO
                        if allele >= num_alleles:
                            return NO_SUCH_ALLELE, at
                        at += 1
                    calls[slot, copy] = min(allele, MAX_ALLELES - 1)
                elif text[at] == DOT:
                    calls[slot, copy] = MISSING
                    at += 1
                else:
                    return BAD_GENOTYPE, at
                copy += 1
                if text[at] == SLASH:
                    unphased[slot] = True
                elif text[at] != BAR:
                    break
                at += 1
            if text[at] > NEWLINE and text[at] not in (COLON, SPACE, QUOTE):
                return BAD_GENOTYPE, at
            for rest in range(copy, max_ploidy):
                calls[slot, rest] = ABSENT
            if depths and (copy == 1 or unphased[slot]):
                ahead, highest = depths, 0  # the depth fields from here on, and their highest digit
                while ahead and highest <= ZERO and text[at] > NEWLINE:
                    if text[at] == COLON:
                        ahead >>= 1
                    elif ahead & 1 and ZERO <= text[at] <= NINE:
                        highest = text[at]
                    at += 1
                no_reads[slot] = highest == ZERO
        elif slot >= 0:
            for copy in range(max_ploidy):
                calls[slot, copy] = MISSING
        while text[at] != TAB and text[at] != NEWLINE:
            at += 1
    while text[at] in (TAB, SPACE):
        at += 1
    return (PARSED if text[at] == NEWLINE else MANY_COLUMNS), at
