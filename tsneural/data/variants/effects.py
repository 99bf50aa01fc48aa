"""What a SNP does to a protein, from the annotation that VEP or SnpEff leaves in INFO."""

import functools
import re
from typing import NamedTuple

import numpy as np

from tsneural.data.variants.records import MAX_ALLELES

# In rising order of severity. An allele takes its most severe effect on any transcript.
NONE, SYNONYMOUS, MISSENSE, NONSENSE, SPLICING = range(5)
CLASSES = {"synonymous": (SYNONYMOUS,), "nonsynonymous": (MISSENSE, NONSENSE), "missense": (MISSENSE,)}
_TERMS = {  # of the Sequence Ontology
    "synonymous_variant": SYNONYMOUS,
    "stop_retained_variant": SYNONYMOUS,
    "start_retained_variant": SYNONYMOUS,
    "missense_variant": MISSENSE,
    "initiator_codon_variant": MISSENSE,
    "stop_gained": NONSENSE,
    "stop_lost": NONSENSE,
    "start_lost": NONSENSE,
    "splice_acceptor_variant": SPLICING,
    "splice_donor_variant": SPLICING,
}
_ANY_TERM = re.compile("|".join(_TERMS).encode())


class Annotation(NamedTuple):
    """An INFO key, and which of the fields between its bars hold the allele and the effects."""

    key: str
    allele: int
    terms: int


def annotation_of(header_line: str) -> Annotation | None:
    """Return the annotation that a header line declares, if it does. The line has lost its quotes."""
    key = re.match(r"##INFO=<ID=(CSQ|ANN|vep),", header_line)
    if key is None:
        return None
    fields = [field.strip(" '>").lower() for field in header_line.rpartition(": ")[2].split("|")]
    if len(fields) == 1:
        return Annotation(key[1], 0, 1)  # as both programs order them by default
    terms = next((fields.index(name) for name in ("consequence", "annotation") if name in fields), None)
    return (
        Annotation(key[1], fields.index("allele"), terms)
        if terms is not None and "allele" in fields
        else None
    )


def read_effects(text: bytes, spans: np.ndarray, alleles: np.ndarray, annotation: Annotation) -> np.ndarray:
    """Return the effect of each allele of each record, whose INFO lies at ``spans`` of ``text``."""
    effects = np.full((len(spans), MAX_ALLELES), NONE, np.int8)
    value = re.compile(rb"[\t;]%b=([^;\t]*)" % annotation.key.encode())
    for record, (start, end) in enumerate(spans.tolist()):
        if not _ANY_TERM.search(text, start, end) or not (found := value.search(text, start - 1, end)):
            continue
        letters = alleles[record].tolist()
        for transcript in found[1].decode().split(","):
            fields = transcript.split("|")
            if (
                len(fields) > max(annotation[1:])
                and (letter := fields[annotation.allele].upper()) in letters[1:]
            ):
                allele = letters.index(letter, 1)
                effects[record, allele] = max(effects[record, allele], _severest(fields[annotation.terms]))
    return effects


@functools.lru_cache(1024)
def _severest(terms: str) -> int:
    return max(_TERMS.get(term, NONE) for term in terms.split("&"))


def effect_between(effects: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Return the effect of changing one allele of each pair to the other.

    Annotations compare with REF. So one of the two must leave REF's protein as it is.
    """
    own = np.take_along_axis(effects, pairs, axis=1)
    is_like_reference = (pairs == 0) | (own == SYNONYMOUS)
    return np.where(is_like_reference.any(axis=1), own.max(axis=1), NONE).astype(np.int8)
