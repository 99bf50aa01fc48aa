import msprime
import numpy as np
import pytest
import tskit

from tsneural import InputError
from tsneural.data import read_rate_map

HAPMAP = (
    "Chromosome\tPosition(bp)\tRate(cM/Mb)\tMap(cM)\n"
    "chr4\t1000\t2.0\t0.0\nchr4\t2000\t0.5\t0.002\nchr4\t6000\t0\t0.004\n"
)


@pytest.mark.parametrize(
    "text",
    [
        HAPMAP,
        HAPMAP.split("\n", 1)[1],
        "My map\r\n" + HAPMAP.replace("\t", ";").replace(".", ",").replace("\n", "\r\n"),
        "pos chr cM\n1000 3 0\n9000 3 1\npos chr cM\n1000 4 0\n2,000 4 0.002\n6e3 4 0.004\n",
        "position COMBINED_rate(cM/Mb) Genetic_Map(cM)\n1000 2 0\n2000 0.5 0.002\n6000 0 0.004\n",
        "cM,bp,marker\n0,1000,a\n0.002,2000,\n0.004,6000,c\n",
        "pposition rrate gposition\n1000 2 0\n2000 0.5 0.002\n6000 0 0.004\n",
        "Chr pos cMperMb cM\n4 1000 2 0\n4 2000 0.5 0.002\n4 6000 0 0.004\n",
        "pos Map(M)\n1000 0\n2000 2e-5\n6000 4e-5\n",
        "chr,position,Morgans\n4,1000,0\n4,2000,2e-5\n4,6000,4e-5\n",
        "Chr\tBegin\tEnd\tcMperMb\tcM\nchr4\t1000\t2000\t2.0\t0.002\nchr4\t2000\t6000\t0.5\t0.004\n",
        "1000\t2000\t2e-08\n2000\t6000\t5e-09\n",
        "track type=bedGraph\nchr4 2000 6000 0.5\nchr4 1000 2000 2\nchr5 0 9000 1\n",
        "chr4\t1000\t2000\t2e-8\nchr4\t2000\t6000\t5e-9\n",
        "start end rate_per_bp\n1000 2000 2e-8\n2000 6000 5e-9\n",
        "chromosome,position_bp,rate_c_m_mb,map_c_m\n" + HAPMAP.split("\n", 1)[1].replace("\t", ","),
        HAPMAP.replace("cM", "C M"),
        "1e+03\t2e+03\t2e-08\n2e+03\t6e+03\t5e-09\n",
        "chr4 1000 2e+03 2\nchr4 2000.0 6000.0 0.5\n",
        "chr4 1000 2.0 1.0\nchr4 2000 0.5 1.002\nchr4 6000 0 1.004\n",
        "4 . 0 1000\n4 rs1 0.002 2000\n4 . 0.004 6000\n",
    ],
)
def test_map_files_equal_tskit(write, text):
    expected = tskit.RateMap.read_hapmap(str(write("clean.txt", HAPMAP)))
    ours = read_rate_map(write("map.txt", text), sequence_length=7000, contig="4")
    assert ours.position.tolist() == [0, 1000, 2000, 6000, 7000]
    assert np.allclose(
        ours.rate / 1e-8, np.array([expected.mean_rate, 2e-8, 5e-9, expected.mean_rate]) / 1e-8
    )


@pytest.mark.parametrize("kind", [tskit.RateMap, msprime.RateMap])
def test_objects_are_cut_and_filled(kind, caplog):
    rates = read_rate_map(kind(position=[0, 10, 20, 50], rate=[1, np.nan, 5]), sequence_length=30)
    assert (rates.position.tolist(), rates.rate.tolist()) == ([0, 10, 20, 30], [1, 4, 5])
    assert "covers 67%" in caplog.text


def test_numbers():
    assert read_rate_map("1e-8", sequence_length=5).rate.tolist() == [1e-8]
    assert read_rate_map(0, sequence_length=5).total_mass == 0


@pytest.mark.parametrize("rate", [-1, np.nan, True, None, "absent.txt"])
def test_bad_rates(rate):
    with pytest.raises(InputError):
        read_rate_map(rate, sequence_length=5)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (HAPMAP, {"contig": "chr5"}, "maps chr4, but the data are on chr5"),
        (HAPMAP, {"region": (5000, 9000)}, "covers 25%"),
        (HAPMAP.replace("0.004", "0.001"), {}, "falls at position 6000"),
        (HAPMAP[:-9], {}, "line 4"),
        ("1000 4 0\n2000 4 1\n", {}, "headings"),
        ("4 . 0 1000\n4 . 0.00006 7000\n", {}, "may be Morgans"),
        ("4 0 5000 0.001\n4 5000 9000 0.0004\n", {}, "cannot tell the unit"),
        ("4 0 5000 2\n4 5000 9000 1\n", {"name": "mutation_rate"}, "cannot tell the unit"),
        ("4 0 5000 2\n4 4000 9000 1\n", {}, "overlaps"),
        ("start end cM\n0 5000 1\n5000 9000 2\n", {}, "no rate"),
        ("no map here\n", {}, "not a genetic map"),
    ],
)
def test_bad_maps(write, text, options, message):
    with pytest.raises(InputError, match=message):
        read_rate_map(write("map.txt", text), sequence_length=9000, **options)
