"""Lets the demo and the tests start commands with the interpreter that runs them."""

from .cli.main import main

main()
