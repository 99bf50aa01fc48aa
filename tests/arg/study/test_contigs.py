import concurrent.futures
import json

import msprime
import numpy as np
import pytest
import tskit

from tests.benchmarks.history_scenarios import RATES, Contig, simulate_genome, write_vcf
from tsneural import InputError, infer_arg, infer_args, infer_size_history
from tsneural.arg import segments
from tsneural.cli import main
from tsneural.data.variants import vcf as vcf_reader


@pytest.fixture(scope="module")
def contigs():
    first, second = simulate_genome(msprime.Demography.isolated_model([1e4]), 4, 2, seed=1, length=1e5)
    return [first, Contig(first.calls[:4], first.positions[:4], 1e5), second]


@pytest.fixture
def vcf(contigs, tmp_path):
    return write_vcf(tmp_path / "genome.vcf", contigs, separator="|", names=["chr1", "tiny", "chr2"])


def command(vcf, output, *options):
    return main(["arg", str(vcf), str(output), "-m", "1.25e-8", "-r", "1e-8", "-t", "1", *map(str, options)])


def test_each_contig_is_what_it_is_alone(vcf, tmp_path, caplog):
    (tmp_path / "mask.bed").write_text("chr2\t20000\t30000\n")
    (tmp_path / "map.txt").write_text("pos chr cM\n1 1 0\n100000 1 0.1\n1 2 0\n100000 2 0.3\n")
    options = RATES | {"recombination_rate": tmp_path / "map.txt", "mask": tmp_path / "mask.bed"}
    with concurrent.futures.ThreadPoolExecutor(2) as executor:
        trees = dict(infer_args(vcf, **options, executor=executor))
    assert list(trees) == ["chr1", "chr2"] and "Left out tiny" in caplog.text
    for name, ts in trees.items():
        alone = infer_arg(vcf, **options, region=name, num_threads=1)
        ts.tables.assert_equals(alone.tables, ignore_provenance=True)
        ours, theirs = (json.loads(each.provenance(-1).record)["parameters"] for each in (ts, alone))
        assert ours == theirs


def test_maps_come_by_dict_or_by_a_file_for_each(vcf, tmp_path):
    for name, length in (("1", 0.1), ("2", 0.3)):
        (tmp_path / f"{name}.map").write_text(f"pos cM chr\n1 0 {name}\n100001 {length} {name}\n")
    for rates in (f"{tmp_path}/{{contig}}.map", {"1": 1e-8, "chr2": tmp_path / "2.map"}):
        trees = infer_args(vcf, mutation_rate=1.25e-8, recombination_rate=rates, region=(0, 4e4))
        np.testing.assert_allclose(
            [ts.metadata["tsneural"]["recombination_rate"] for _, ts in trees], [1e-8, 3e-8]
        )
    with pytest.raises(InputError, match="is one map"):
        list(
            infer_args(
                vcf, mutation_rate=1.25e-8, recombination_rate=tskit.RateMap(position=[0, 1e5], rate=[1e-8])
            )
        )


def test_the_file_is_read_once(vcf, monkeypatch):
    readings, open_vcf = [], vcf_reader.open_vcf

    def counting(*args, **kwargs):
        source = open_vcf(*args, **kwargs)
        return type(source)(
            **vars(source) | {"read": lambda *given: readings.append(1) or source.read(*given)}
        )

    monkeypatch.setattr("tsneural.data.variants.sources.open_vcf", counting)
    assert len(list(infer_args(vcf, **RATES))) == 2 and len(readings) == 1


def test_a_contig_that_the_inspection_reads_twice_is_whole(contigs, tmp_path, monkeypatch):
    monkeypatch.setattr("tsneural.data.variants.records.MAX_RECORDS_PER_CHUNK", 5)
    lines = [each._replace(calls=each.calls.reshape(-1, 8, 1).repeat(2, axis=2)) for each in contigs[::2]]
    vcf = write_vcf(tmp_path / "lines.vcf", lines, separator="|")
    for contig, (_, ts) in zip(lines, infer_args(vcf, **RATES), strict=True):
        assert (ts.num_samples, ts.num_sites) == (8, len(contig.positions))


@pytest.mark.parametrize(
    ("output", "written"),
    [("out", "out/{}.trees"), ("all.trees", "all.{}.trees"), ("out/x_{contig}.ts", "out/x_{}.ts")],
)
def test_the_command_writes_a_file_for_each_contig(vcf, tmp_path, output, written):
    assert command(vcf, tmp_path / output) == 0
    files = {path for path in tmp_path.rglob("*") if path.is_file()}
    assert files == {vcf, *(tmp_path / written.format(name) for name in ("chr1", "chr2"))}
    assert tskit.load(tmp_path / written.format("chr2")).metadata["tsneural"]["contig"] == "chr2"
    assert command(vcf, tmp_path / output) == 1


def test_an_interrupted_command_goes_on(vcf, tmp_path, monkeypatch):
    decoded, decode = [], segments.decode

    def interrupted_once(task):
        decoded.append(task)
        if len(decoded) == 2:
            raise KeyboardInterrupt
        return decode(task)

    monkeypatch.setattr(segments, "decode", interrupted_once)
    assert command(vcf, f"{tmp_path}/out/") == 130 and not list(tmp_path.glob("out/*.trees"))
    assert command(vcf, f"{tmp_path}/out/") == 0 and len(decoded) == 3
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["chr1.trees", "chr2.trees"]


def test_faults_name_their_contig(vcf, tmp_path):
    text = vcf.read_text()
    head, tail = text.split("\nchr2\t", 1)
    vcf.write_text(f"{head}\nchr2\t{tail.replace('|', '/')}")
    with pytest.raises(InputError, match=r"^chr2: .*not phased"):
        list(infer_args(vcf, **RATES))
    assert [name for name, _ in infer_args(vcf, **RATES, skip_contigs="2")] == ["chr1"]
    with pytest.raises(InputError, match="none of the 3 contigs"):
        list(infer_args(vcf, **RATES, region=(0, 500)))
    vcf.write_text(text.replace("\nchr2\t", "\nchr1\t"))
    with pytest.raises(InputError, match="lie apart"):
        list(infer_args(vcf, **RATES))


def test_a_table_names_the_populations_of_every_contig(vcf, tmp_path):
    (tmp_path / "table.csv").write_text("person3,B\nperson0,A\nperson1,A\n")
    options = "--samples", tmp_path / "table.csv", "--singletons-phased", "--ploidy", 1.5
    assert command(vcf, f"{tmp_path}/out/", *options) == 0
    for ts in map(tskit.load, (tmp_path / "out/chr1.trees", tmp_path / "out/chr2.trees")):
        assert [ts.population(ts.node(u).population).metadata["name"] for u in ts.samples()] == [*"AAAABB"]
        assert ts.metadata["tsneural"]["singletons_phased"]
    assert infer_size_history(ts, num_draws=5).ploidy == 1.5


def test_a_contig_of_another_ploidy_stays_out_of_the_history(contigs, tmp_path, caplog):
    single = Contig(contigs[2].calls[:90, :, :1], contigs[2].positions[:90], 1e5)
    vcf = write_vcf(tmp_path / "calls.vcf", [single, contigs[0]], separator="|", names=["23", "1"])
    haploid, diploid = (ts for _, ts in infer_args(vcf, **RATES))
    both, alone, own, doubled = (
        infer_size_history(trees, num_draws=5, random_seed=1, ploidy=ploidy)
        for trees, ploidy in (([haploid, diploid], None), (diploid, None), (haploid, None), (haploid, 2))
    )
    assert "Left out 23" in caplog.text
    np.testing.assert_allclose(both.draws, alone.draws)
    np.testing.assert_allclose(own.draws, 2 * doubled.draws)
