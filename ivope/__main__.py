"""Lets `python -m ivope` stand for the `ivope` command."""

from ivope.cli import main

main(prog_name="ivope")
