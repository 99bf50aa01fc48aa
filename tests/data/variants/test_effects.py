import numpy as np
import pytest

from tests.data.simulated import neutral, vcf_text
from tsneural import InputError
from tsneural.cli import main
from tsneural.data import build_sfs, load_observed

VEP = '##INFO=<ID=CSQ,Number=.,Type=String,Description="From Ensembl VEP. Format: Gene|Allele|Consequence">\n'
SNPEFF = "##INFO=<ID=ANN,Number=.,Type=String,Description=\"Effects: 'Allele | Annotation | Gene' \">\n"
SYN, MIS = "synonymous_variant", "missense_variant"


@pytest.mark.parametrize(("header", "key", "form"), [(VEP, "CSQ", "g|{}|{}"), (SNPEFF, "ANN", "{}|{}|g")])
@pytest.mark.parametrize(
    ("alt", "calls", "effects", "classes"),
    [
        ("T", "0/1", [("T", "intron_variant"), ("T", f"splice_region_variant&{SYN}")], {"synonymous"}),
        ("T", "0/1", [("T", SYN), ("T", MIS), ("T", SYN)], {"nonsynonymous", "missense"}),
        ("T", "0/1", [("T", MIS), ("T", "stop_gained")], {"nonsynonymous"}),
        ("T", "0/1", [("T", SYN), ("T", "splice_donor_variant")], set()),
        ("T,G", "0/2", [("T", MIS), ("G", SYN)], {"synonymous"}),
        ("T,G", "1/2", [("T", MIS), ("G", SYN)], {"nonsynonymous", "missense"}),
        ("T,G", "1/2", [("T", MIS), ("G", MIS)], set()),
        ("CA,T", "0/2", [("CA", "stop_gained"), ("T", "upstream_gene_variant")], set()),
    ],
)
def test_the_severest_effect_of_the_alleles_carried_decides(
    write, header, key, form, alt, calls, effects, classes
):
    info = f"X{key}=T|{MIS}|{MIS};{key}=" + ",".join(form.format(*effect) for effect in effects)
    path = write("x.vcf", vcf_text([f"1 5 . C {alt} . . {info};AC=1 GT {calls}"], header))
    for name in ("synonymous", "nonsynonymous", "missense"):
        if name in classes:
            assert build_sfs(path, sites=name).values.sum() == 1
        else:
            with pytest.raises(InputError, match="none of the 1 SNPs"):
                build_sfs(path, sites=name)


def test_the_classes_share_what_all_sites_decide(write, tmp_path):
    """The missense sites are too few to show the filter, and lack calls that the others have."""
    calls, rng = neutral(20).reshape(-1, 10, 2), np.random.default_rng(1)
    calls = calls[np.abs(calls.sum(axis=(1, 2)) - 10) < 9]
    is_missense = rng.random(len(calls)) < 0.01
    records = []
    for i, row in enumerate(calls):
        cells = [f"{a}/{b}" for a, b in row]
        cells[0] = "./." if is_missense[i] and i % 2 and 3 < row.sum() < 17 else cells[0]
        records.append(f"1 {i + 1} . C T . . CSQ=g|T|{MIS if is_missense[i] else SYN} GT {' '.join(cells)}")
    path = write("x.vcf", vcf_text(records, VEP))
    assert main(["sfs", str(path), str(tmp_path / "mis.fs"), "--sites", "nonsynonymous"]) == 0
    whole, synonymous, missense = (
        build_sfs(path),
        build_sfs(path, sites="synonymous"),
        load_observed(tmp_path / "mis.fs"),
    )
    assert synonymous.blocks + missense.blocks == pytest.approx(whole.blocks)
    assert missense.mask[1] and np.array_equal(missense.mask, synonymous.mask)
    assert missense.retained_fraction < 0.9 < synonymous.retained_fraction
    bed = write("x.bed", "".join(f"chr1\t{i}\t{i + 1}\n" for i in np.flatnonzero(is_missense)))
    assert np.array_equal(build_sfs(path, sites=bed).values, missense.values)


def test_what_cannot_be_split_is_refused(vcf, ts):
    for source, sites, message in [
        (vcf, "synonymous", "VEP or SnpEff"),
        (ts, "missense", "BED"),
        (vcf, "syn", "one of"),
    ]:
        with pytest.raises(InputError, match=message):
            build_sfs(source, sites=sites)
