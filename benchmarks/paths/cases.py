"""How a path is declared and measured."""

import subprocess
import sys
import time

CASES = {}


def case(feature, interface):
    """Marks `function(site)`, which prepares its input and returns the work to time.

    The work is a function or, for the interface `command`, a list of arguments. A function may
    return the peak bytes of a server, which then stand for its own.
    """

    def register(function):
        CASES[f"{feature}/{interface}"] = function
        return function

    return register


def peak_bytes(pid="self"):
    with open(f"/proc/{pid}/status") as status:  # noqa: PTH123
        return next(1024 * int(line.split()[1]) for line in status if line.startswith("VmHWM"))


def measure(work):
    """The seconds and the peak bytes of one run."""
    if callable(work):
        with open("/proc/self/clear_refs", "w") as peak:  # noqa: PTH123
            peak.write("5")  # Forget what preparing the input took.
        start, found = time.perf_counter(), work()
        return time.perf_counter() - start, found if type(found) is int else peak_bytes()
    # A child would inherit this process's peak, so it reports its own as it ends.
    code = "import atexit, sys, frontlist.cli, benchmarks.paths.cases as cases\n"
    code += "atexit.register(lambda: print('', cases.peak_bytes(), file=sys.stderr))\n"
    command = [sys.executable, "-c", code + "frontlist.cli.main()", *map(str, work)]
    start = time.perf_counter()
    done = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return time.perf_counter() - start, int(done.stderr.split()[-1])
