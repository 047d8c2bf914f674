from stamapper.cli import run

run()
