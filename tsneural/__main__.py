from tsneural.cli import run_process

run_process()
