"""The ``poolkit`` command."""

import sys


def main() -> None:
    try:
        from poolkit.cli.app import run
    except ModuleNotFoundError as error:
        sys.exit(f"the poolkit command needs its extra; install poolkit[cli] ({error})")
    run()
