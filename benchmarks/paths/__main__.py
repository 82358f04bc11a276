"""Each case runs in a process of its own, once to compile and then once for each size."""

import argparse
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.common import header, row
from benchmarks.paths import inputs
from benchmarks.paths.run import CASES, run


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("only", nargs="*", help="run the cases whose names hold one of these")
    parser.add_argument("--sizes", default="small,large", help=", ".join(inputs.SIZES))
    parser.add_argument("--folder", type=Path, help="keep the inputs here between runs")
    options = parser.parse_args()
    sizes = options.sizes.split(",")
    with tempfile.TemporaryDirectory() as scratch:
        root = options.folder or Path(scratch)
        sites = [inputs.Site(root / size, inputs.SIZES[size]) for size in ("small", *sizes)]
        for site in sites:
            if not (site / "items.parquet").exists():
                site.folder.mkdir(parents=True, exist_ok=True)
                inputs.write(site)
        header(
            "Feature", "Interface", *(f"{size}, {what}" for size in sizes for what in ("s", "GB"))
        )
        for name in CASES:
            if not options.only or any(part in name for part in options.only):
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                    _, *found = pool.submit(run, name, sites).result()
                cells = (
                    cell for time, peak in found for cell in (f"{time:.3g}", f"{peak / 1e9:.2f}")
                )
                row(*name.split("/"), *cells)


if __name__ == "__main__":
    main()
