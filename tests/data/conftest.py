import msprime
import pytest

HEADER = "##fileformat=VCFv4.2\n#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT\t"


@pytest.fixture(scope="session")
def ts():
    """Two demes of 4 and 3 diploids, with one mutation at each site."""
    demography = msprime.Demography()
    for name in ("A", "B", "root"):
        demography.add_population(name=name, initial_size=10_000)
    demography.add_population_split(2_000, derived=["A", "B"], ancestral="root")
    trees = msprime.sim_ancestry(
        {"A": 4, "B": 3},
        demography=demography,
        sequence_length=300_000,
        recombination_rate=1e-8,
        random_seed=1,
    )
    trees = msprime.sim_mutations(trees, rate=1e-8, random_seed=1)
    return trees.delete_sites([site.id for site in trees.sites() if len(site.mutations) > 1])


@pytest.fixture(scope="session")
def vcf(ts, tmp_path_factory):
    path = tmp_path_factory.mktemp("vcf") / "simulated.vcf"
    path.write_text(ts.as_vcf(contig_id="chr1"))
    return path


@pytest.fixture(scope="session")
def table():
    return {f"tsk_{i}": "A" if i < 4 else "B" for i in range(7)}


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        (tmp_path / name).unlink(missing_ok=True)  # overwriting makes some file systems wait for the disk
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


@pytest.fixture
def small_vcf(write):
    """Writes records given as ``CHROM POS REF ALT FILTER INFO CALL...``, for samples a, b, c and so on."""

    def small_vcf(*records, name="small.vcf"):
        rows = [record.split() for record in records]
        lines = ["\t".join([*row[:2], ".", *row[2:4], ".", *row[4:6], "GT", *row[6:]]) for row in rows]
        return write(
            name, HEADER + "\t".join("abcdefgh"[: len(rows[0]) - 6]) + "\n" + "\n".join(lines) + "\n"
        )

    return small_vcf
