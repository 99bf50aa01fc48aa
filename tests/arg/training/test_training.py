import demes
import msprime
import numpy as np
import pytest
import torch

from tests.benchmarks.arg_scenarios import infer, local_trees, score
from tsneural import InputError, Mainspring
from tsneural.arg.training import dating, histories, labellers, pieces, stages, threading, train_mainspring
from tsneural.arg.training.examples import draw_example
from tsneural.arg.training.flaws import Flaws, draw_flaws, draw_partners
from tsneural.arg.training.simulation import pair_ancestors, simulate
from tsneural.cli import main
from tsneural.nn.training import Step

SMALL_PLAN = dict.fromkeys(stages.PLAN, 3) | {"size_histories": 20}


def two_demes(migration=1e-4):
    builder = demes.Builder(defaults={"epoch": {"start_size": 5000}})
    builder.add_deme("A")
    builder.add_deme("B")
    builder.add_migration(demes=["A", "B"], rate=migration)
    return builder.resolve()


def test_closed_forms_agree_with_msprime():
    constant = np.full(len(histories.EPOCH_STARTS), 1000.0)
    branches = histories.spectrum_weights(100) @ histories.first_coalescence_times(constant, 100)
    np.testing.assert_allclose(branches, 4000 / np.arange(1, 100), rtol=1e-8)

    sizes = np.where(histories.EPOCH_STARTS < 3000, 20_000.0, 2000.0)
    demography = histories.demography_of([sizes], np.empty(0))
    replicates = msprime.sim_ancestry(3, demography=demography, num_replicates=1500, random_seed=1)
    found = [
        (ts.allele_frequency_spectrum(mode="branch", polarised=True)[1:-1], ts.first().tmrca(0, 1))
        for ts in replicates
    ]
    spectra, pair_times = map(np.array, zip(*found, strict=True))
    expected = histories.spectrum_weights(6) @ histories.first_coalescence_times(sizes, 6)
    np.testing.assert_allclose(spectra.mean(axis=0), expected, rtol=0.15)
    assert np.mean(pair_times > 6000) == pytest.approx(histories.survival(sizes, 6000), abs=0.04)


def test_true_ancestors_are_tskits(short_case):
    ts = short_case.truth
    edges = np.column_stack([ts.edges_left, ts.edges_right, ts.edges_parent, ts.edges_child]).astype(np.int32)
    positions = np.array([10.0, 7e4, 1.9e5])
    found = ts.nodes_time[pair_ancestors(edges, ts.num_nodes, np.tile(np.arange(12), (3, 1)), positions)]
    np.testing.assert_allclose(np.log(found), [times for times, _ in local_trees(ts, positions)])


def test_spoilt_examples_keep_their_clock():
    rng = np.random.default_rng(2)
    simulation = simulate(
        msprime.Demography.isolated_model([1e4]), [msprime.SampleSet(16, 0, ploidy=1)], 1000, rng
    )
    ratios = []
    for _ in range(30):
        partners = draw_partners(8, rng)
        example = draw_example(simulation, partners, draw_flaws(partners, rng), rng)
        sites = example.sites
        times = np.exp(example.truth(sites.position[1:-1])[1][:, 0])
        differs = sites.calls[:, 0] + sites.calls[:, 1] == 1
        lengths = (sites.mutation[2:] - sites.mutation[:-2]) / 2
        ratios.append([differs.sum() / (times @ lengths), times[differs].mean() / times.mean()])
    clock, excess_age = np.median(ratios, axis=0)
    assert clock == pytest.approx(1, abs=0.12) and excess_age > 1.1


def test_a_thinned_example_states_as_much_recombination_per_mutation_as_the_user_would():
    rng = np.random.default_rng(4)
    samples = [msprime.SampleSet(10, 0, ploidy=1)]
    simulation = simulate(msprime.Demography.isolated_model([1e4]), samples, 500, rng)
    whole, thinned = (
        draw_example(simulation, np.arange(10), Flaws(thinning=share), np.random.default_rng(1)).sites
        for share in (0, 1)
    )
    assert len(thinned) < len(whole) / 2
    assert thinned.crossovers_per_mutation == pytest.approx(whole.crossovers_per_mutation, rel=0.01)


def test_graphs_side_by_side_have_the_mean_of_their_losses():
    rng, model = np.random.default_rng(3), Mainspring.load()
    demography, samples = msprime.Demography.isolated_model([1e4]), [msprime.SampleSet(10, 0, ploidy=1)]
    graphs = [
        labellers.dating_example(model, simulate(demography, samples, size, rng), rng) for size in (80, 300)
    ]

    def loss(graphs):
        batch = dating.draw_graphs(graphs, 3, np.random.default_rng(1), 0)
        step = Step(0, 0, rng, torch.device("cpu"), {name: torch.tensor(x) for name, x in batch.items()})
        return dating.dating_loss(model.dating, 0.1, step).item()

    chosen = np.random.default_rng(1).integers(2, size=3 * dating.GRAPHS_PER_STEP)
    alone = np.array([loss([graph]) for graph in graphs])
    assert np.ptp(chosen) and loss(graphs) == pytest.approx(alone[chosen].mean(), rel=1e-4)


def test_a_piece_without_sites_is_drawn_again(monkeypatch):
    sizes = iter([1e-6])
    monkeypatch.setattr(pieces, "simulate", lambda d, s, _, rng: simulate(d, s, next(sizes, 300), rng))
    assert pieces.infer_piece(Mainspring.load(), np.random.default_rng(1))["amount"][0] >= pieces.MIN_AMOUNT


def test_fine_tuning_runs_resumes_and_keeps_its_skill(tmp_path, monkeypatch, short_case, capsys):
    monkeypatch.setattr(stages, "PLAN", SMALL_PLAN)
    monkeypatch.setattr(pieces, "PIECE_SITES", 200)
    demes.dump(two_demes(), tmp_path / "model.yaml")
    output = tmp_path / "tuned.safetensors"
    command = f"train mainspring {output} --demes {tmp_path}/model.yaml --samples A=4,B=4".split()
    command += ["--effort", "1", "-t", "1", "-s", "1"]

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(stages, "dating_loss", interrupt)
        assert main(command) == 130 and not output.exists()
    with monkeypatch.context() as patch:
        patch.setattr(stages, "pair_loss", interrupt)  # finished, so it is not called again
        assert main(command) == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.yaml", "tuned.safetensors"]
    assert main(command) == 1 and "exists" in capsys.readouterr().err

    tuned, shipped = Mainspring.load(output), Mainspring.load()
    assert tuned.info["settings"]["start"] == shipped.weights().checksum
    assert demes.loads(tuned.info["domain"]["graph"]).isclose(two_demes())
    for stage in ("pairs", "site_check", "dating", "sizes"):
        new, old = (list(getattr(model, stage).parameters()) for model in (tuned, shipped))
        assert not all(a.equal(b) for a, b in zip(new, old, strict=True)), stage
    before, after = (score(short_case.truth, infer(short_case, model=m), 50) for m in (shipped, output))
    assert after["error"] < 1.15 * before["error"] and after["f1"] > before["f1"] - 0.05


def test_fine_tuning_mends_a_network_that_dates_pairs_wrongly(monkeypatch, short_case):
    monkeypatch.setattr(stages, "PLAN", SMALL_PLAN | {"simulations": 10, "pair_steps": 40})
    biased = Mainspring.load()
    with torch.no_grad():
        for parameter in biased.pairs.decoder.pair_head.parameters():
            parameter *= 0.4
    options = {"effort": 1, "only": "pairs", "random_seed": 1, "num_threads": 1}
    tuned = train_mainspring(graph=two_demes(), samples=8, start=biased, **options)
    torch.testing.assert_close(tuned.dating.state_dict(), biased.dating.state_dict(), rtol=0, atol=0)
    before, after = (score(short_case.truth, infer(short_case, model=m), 50) for m in (biased, tuned))
    assert after["error"] < 0.8 * before["error"]


def test_threading_is_trained_alone_and_learns(monkeypatch):
    monkeypatch.setattr(stages, "PLAN", SMALL_PLAN | {"threading_examples": 4, "threading_steps": 60})
    monkeypatch.setattr(threading, "SAMPLE_SIZES", (120, 200))
    monkeypatch.setattr(threading, "NUM_SITES", 500)
    shipped = Mainspring.load()
    model = train_mainspring(start=shipped, only="threading", random_seed=1, num_threads=1)
    torch.testing.assert_close(model.pairs.state_dict(), shipped.pairs.state_dict(), rtol=0, atol=0)
    assert model.info["threading_settings"]["threading_steps"] == 60
    assert model.info["settings"] == shipped.info["settings"]
    lessons = threading.mutation_lessons(
        threading.thread_example(model, None, np.random.default_rng(2)), model.threading
    )
    shift = model.threading.mutations.read(lessons.features)[0]
    assert lessons.weight @ (lessons.shift - shift) ** 2 < lessons.weight @ lessons.shift**2


def test_training_from_scratch_records_what_it_left_out(tmp_path, monkeypatch):
    monkeypatch.setattr(threading, "SAMPLE_SIZES", (110, 120))
    monkeypatch.setattr(threading, "NUM_SITES", 200)
    monkeypatch.setattr(stages, "PLAN", SMALL_PLAN | {"pair_steps": 2})
    monkeypatch.setattr(pieces, "PIECE_SITES", 200)
    train_mainspring(without=("copying", "messages"), effort=1, random_seed=1, num_threads=1).save(
        tmp_path / "weights"
    )
    model = Mainspring.load(tmp_path / "weights")
    assert model.without == {"copying", "messages"} and len(model.pairs.decoder.copying) == 0
    assert np.isfinite(model.info["error"]["log_time_mse"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"graph": two_demes(), "samples": {"C": 4}}, "not a deme"),
        ({"graph": two_demes(), "samples": 5000}, "between 2 and"),
        ({"graph": two_demes(0)}, "ancestor"),
        ({"samples": 10}, "demes graph"),
        ({"effort": 1e6}, "limit"),
        ({"graph": two_demes(), "without": ("copying",)}, "from scratch"),
        ({"only": "sizes"}, "weights to start from"),
        ({"batch_scale": 0}, "batch_scale"),
    ],
)
def test_bad_training_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        train_mainspring(**options)
