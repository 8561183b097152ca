"""The `runecoral` command."""

import signal
import sys

from runecoral._native import run_command


def main() -> int:
    # Python's own handler would wait until the command has returned.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return run_command(["runecoral", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
