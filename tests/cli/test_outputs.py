"""No command loses or half-writes anything."""

import contextlib
import os
import resource
import shutil
import signal
import subprocess
import sys
import time

import msprime
import pytest

import tsneural
from tests.arg.training.test_training import SMALL_PLAN
from tests.cli.test_fit_command import INPUTS
from tests.sfs.models import EXAMPLES, example_model
from tsneural import jit
from tsneural.arg.training import stages
from tsneural.cli import interrupts, main
from tsneural.parallel import Checkpoint
from tsneural.sfs.fitting import search

RATES = ["-m", "1.25e-8", "-r", "1e-8"]
QUICK = ["-s", "1", "-t", "1"]
COMMANDS = {
    "sfs": ["sfs", "calls.vcf", "out/calls.fs"],
    "fit": ["fit", *INPUTS, "out", "--uL", "0.5", *QUICK],
    "arg": ["arg", "calls.vcf", "out/a.trees", *RATES, *QUICK],
    "history": [
        *("arg", "calls.vcf", "out/a.trees", *RATES, *QUICK),
        *(f"--size-history=out/ne.{suffix}" for suffix in ("csv", "yml", "png", "pdf", "svg")),
    ],
    "svgd": [
        "svgd",
        *INPUTS[:2],
        "true.trees",
        "out",
        "--fixed",
        "N_B_start=1500,N_B_end=15000,T_split=3000,m=0",
        *QUICK,
    ],
}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder, demography = (
        tmp_path_factory.mktemp("study"),
        msprime.Demography.from_demes(example_model().graph()),
    )
    ts = msprime.sim_ancestry(
        {"A": 2, "B": 2}, demography=demography, sequence_length=1e6, recombination_rate=1e-8, random_seed=1
    )
    ts.dump(folder / "true.trees")
    (folder / "calls.vcf").write_text(msprime.sim_mutations(ts, 1.25e-8, random_seed=1).as_vcf())
    return folder


@pytest.fixture(autouse=True)
def in_a_copy(study, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(study, tmp_path, dirs_exist_ok=True))


def contents(folder):
    files = (
        path for path in folder.rglob("*") if path.is_file() and "resume" not in str(path.relative_to(folder))
    )
    return {path: path.read_bytes() for path in files}


@contextlib.contextmanager
def files_of_at_most(size):
    """The kernel then fails writes as on a full disk, whichever library makes them."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_full_disk_is_an_error_and_keeps_the_earlier_result(name, tmp_path, capsys, monkeypatch):
    assert main(COMMANDS[name]) == 0 and main([*COMMANDS[name], "-f"]) == 0
    before = contents(tmp_path / "out")
    capsys.readouterr()
    monkeypatch.setattr(Checkpoint, "save", lambda *_: None)  # so that the outputs are what fails
    if name == "history":
        monkeypatch.setattr("tsneural.cli.arg._infer_and_write", lambda *_: [tmp_path / "out/a.trees"])
    sizes = [len(data) for path, data in before.items() if name != "history" or path.suffix != ".trees"]
    for size in {min(sizes) // 2, max(sizes) - 200}:
        with files_of_at_most(size):
            status = main([*COMMANDS[name], "-f"])
        (line,) = capsys.readouterr().err.splitlines()
        assert status == 1 and "error: out/" in line
        assert contents(tmp_path / "out") == before


def test_a_full_disk_fails_the_writers_in_python(tmp_path):
    before, data = contents(tmp_path), tsneural.read_sfs(INPUTS[2])
    model, checkpoint = tsneural.Mainspring.load(), Checkpoint("saved")
    for write in (
        lambda: model.save("w"),
        lambda: tsneural.write_sfs(data, "s.fs"),
        lambda: checkpoint.save(0, {"x": data.data}),
    ):
        with pytest.raises(OSError, match="too large"), files_of_at_most(100):
            write()
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["arg", "calls.vcf", "chr2.vcf", *RATES], "is not a tree sequence"),
        (["arg", "true.trees", "link.trees", *RATES], "is an input"),
        (["arg", "calls.vcf", "a.trees", *RATES, "--size-history", "demes.csv"], "is not a table of sizes"),
        (["arg", "calls.vcf", "a.trees", *RATES, "--size-history", "options.yaml"], "is not a demes model"),
        (["sfs", "calls.vcf", "chr2.vcf"], "is not a spectrum"),
        (["sfs", "calls.vcf", "demes.csv"], "is not a spectrum"),
        (["sfs", "two_demes.fs", "two_demes.fs", "--folded"], "is an input"),
        (["sfs", "calls.vcf", "pipe"], "device"),
        (["fit", "best.yaml", *INPUTS[1:], "."], "is an input"),
        (["train", "mainspring", "true.trees"], "is not a weights file"),
    ],
)
def test_force_spares_inputs_and_files_of_another_kind(command, message, tmp_path, capsys):
    shutil.copytree(EXAMPLES, tmp_path, dirs_exist_ok=True)
    shutil.copy("calls.vcf", "chr2.vcf")
    shutil.copy("model.yaml", "best.yaml")
    os.link("true.trees", "link.trees")
    os.mkfifo("pipe")
    (tmp_path / "demes.csv").write_text("tsk_0,A\n")
    before = contents(tmp_path)
    assert main([*command, "--force"]) == 1 and message in capsys.readouterr().err
    assert contents(tmp_path) == before


def test_force_replaces_weights(monkeypatch):
    monkeypatch.setattr(stages, "PLAN", SMALL_PLAN)
    monkeypatch.setattr("tsneural.arg.training.pieces.PIECE_SITES", 200)
    tsneural.Mainspring.load().save("weights")
    assert main(["train", "mainspring", "weights", "-f", *QUICK]) == 0
    assert tsneural.Mainspring.load("weights").info["settings"]["random_seed"] == 1


def test_a_folder_holds_one_commands_results(capsys):
    assert main(COMMANDS["fit"]) == 0
    for force in ([], ["-f"]):
        assert main([*COMMANDS["svgd"], *force]) == 1
        assert "from another command" in capsys.readouterr().err


def test_two_runs_into_one_folder_do_not_mix(tmp_path, monkeypatch, capsys):
    started, statuses, run_start = [], [], search._run_start
    other = [*COMMANDS["fit"], "--fixed", "m=0", "-f"]

    def meet_another_run(*arguments):
        started.append(arguments[-1])
        if len(started) == 3:
            statuses.append(main(other))
            raise KeyboardInterrupt
        return run_start(*arguments)

    monkeypatch.setattr(search, "_run_start", meet_another_run)
    assert main(COMMANDS["fit"]) == 130 and statuses == [1]
    assert "another run is writing out" in capsys.readouterr().err
    assert main(other) == 0
    before = len(started)
    assert main([*COMMANDS["fit"], "-f"]) == 0
    assert started[before] == 2  # the other run left these tasks alone
    assert not list(tmp_path.rglob("*resume*"))


def test_ctrl_c_gives_one_line_and_keeps_the_finished_tasks(tmp_path):
    command = [sys.executable, "-m", "tsneural", *COMMANDS["fit"], "--num-starts", "50000"]
    environment = os.environ | {"PYTHONPATH": str(EXAMPLES.parents[1])}
    with subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        env=environment,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while process.poll() is None and len(list(tmp_path.rglob("*.npz"))) < 5:
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        forecast, last = process.communicate()[1].splitlines()
    assert "will take about" in forecast and last == interrupts.MESSAGE and process.returncode == 130
    assert len(list(tmp_path.rglob("*.npz"))) >= 4


def test_kernels_compile_where_no_folder_is_writable(monkeypatch):
    def refuse(_):
        raise PermissionError

    monkeypatch.setattr("numba.core.caching._CacheLocator.ensure_cache_path", refuse)
    assert jit.jit(lambda x: 2 * x)(21) == 42
