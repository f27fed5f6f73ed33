from hubzarr.cli import main

main(prog_name="hubzarr")
