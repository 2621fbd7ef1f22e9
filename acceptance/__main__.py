"""`python -m acceptance [--kubernetes VERSION] [pytest's arguments]` builds the images and runs the tests in a lab."""

import argparse
import re
import sys

from acceptance.rig import lab, supplies

parser = argparse.ArgumentParser(prog="python -m acceptance", epilog="Other arguments go to pytest.")
parser.add_argument("--kubernetes", default=supplies.NEWEST, help=f"a minor version, from {supplies.OLDEST} on")
options, rest = parser.parse_known_args()
if not re.fullmatch(r"1\.\d\d", options.kubernetes) or options.kubernetes < supplies.OLDEST:
    parser.error(f"{options.kubernetes} is not a minor version from {supplies.OLDEST} on, such as {supplies.NEWEST}")
lab.prepare(options.kubernetes)
sys.exit(
    lab.run(["pytest", "-o", "testpaths=acceptance", "-o", "timeout=420", "-v", "-rsxfE", *rest], options.kubernetes)
)
