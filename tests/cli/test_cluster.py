"""On a Dask cluster that loses a worker, each command writes what it writes on one thread."""

import os

import pytest
import tskit
from distributed import Client, LocalCluster, WorkerPlugin

from tests.arg.training.test_training import SMALL_PLAN
from tests.benchmarks.arg_scenarios import Scenario, infer, simulate
from tests.cli.test_fit_command import INPUTS
from tsneural.arg.training import stages
from tsneural.cli import main
from tsneural.nn import load_weights

pytestmark = pytest.mark.usefixtures("small_training")


@pytest.fixture
def small_training(monkeypatch):
    monkeypatch.setattr(stages, "PLAN", SMALL_PLAN | {"pair_steps": 2})


@pytest.fixture(scope="module")
def run_both_ways(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    order_to_die = folder / "die"

    class DieWhenTold(WorkerPlugin):
        def transition(self, key, start, finish, **_):
            if start == "executing":
                try:
                    order_to_die.unlink()
                except FileNotFoundError:
                    return
                os._exit(1)

    def run(output, *command):
        paths = [output / "cluster", output / "serial"]
        order_to_die.touch()
        assert main([*map(str, command), str(paths[0]), "--scheduler", cluster.scheduler_address]) == 0
        assert not order_to_die.exists()
        assert main([*map(str, command), str(paths[1]), "-t", "1"]) == 0
        return paths

    settings = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(folder)}
    with LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster, Client(cluster) as client:
        client.register_plugin(DieWhenTold())
        yield run


def test_fit(run_both_ways, tmp_path):
    cluster, serial = run_both_ways(tmp_path, "fit", "--uL", 0.5, "-s", 3, *INPUTS)
    assert (cluster / "fit.json").read_text() == (serial / "fit.json").read_text()


def test_arg(run_both_ways, tmp_path):
    vcf = simulate(Scenario(1e4, 4, 6e6), seed=81).write_vcf(tmp_path / "calls.vcf")
    cluster, serial = map(tskit.load, run_both_ways(tmp_path, "arg", "-m", 1.25e-8, "-r", 1.25e-8, vcf))
    assert cluster.equals(serial, ignore_provenance=True)


def test_svgd_with_its_calibration(run_both_ways, tmp_path):
    infer(simulate(Scenario(1e4, 3, 2e6), seed=82)).dump(tmp_path / "inferred.trees")
    (tmp_path / "model.yaml").write_text(
        "time_units: generations\ndemes: [{name: A, epochs: [start_size: 5000]}]"
    )
    inputs = tmp_path / "model.yaml", tmp_path / "inferred.trees"
    cluster, serial = run_both_ways(tmp_path, "svgd", "-s", 3, *inputs)
    assert (cluster / "draws.tsv").read_text() == (serial / "draws.tsv").read_text()


@pytest.mark.parametrize(("network", "effort"), [("mainspring", 1), ("balance-wheel", 0.0002)])
def test_train(run_both_ways, tmp_path, network, effort):
    paths = run_both_ways(tmp_path, "train", network, "-s", 3, "--effort", effort)
    cluster, serial = (load_weights(path, kind=network).checksum for path in paths)
    assert cluster == serial
