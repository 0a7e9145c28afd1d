"""Runs a command, and then prints its peak resident memory in bytes.

Linux counts the memory of the process that started a command into the command's peak. Going
through this small one keeps the benchmark's own gigabytes out.
"""

import os
import sys


def main() -> None:
    _, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
    sys.stdout.write(f"{usage.ru_maxrss * 1024}\n")  # one write, since ranks share the pipe
    sys.exit(os.waitstatus_to_exitcode(status))


if __name__ == "__main__":
    main()
