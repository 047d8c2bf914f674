from stamapper.cli import main

main(prog_name="stamapper")
