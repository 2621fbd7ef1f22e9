"""Find programs on this machine, or else fetch conda-forge's builds once."""

import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from drainlog.errors import Unreachable
from drainlog.sandbox.locks import hold

CHANNEL = "conda-forge"
DEBIAN_POSTGRES = Path("/usr/lib/postgresql")
FETCH_WAIT_SECONDS = 1800


@dataclass(frozen=True)
class Toolset:
    """Programs that must share one directory, and the conda-forge packages that supply them."""

    specs: tuple[str, ...]
    programs: tuple[str, ...]

    def is_in(self, directory: Path) -> bool:
        return all(shutil.which(directory / program) for program in self.programs)


def xdg_dir(variable: str, default: str) -> Path:
    """drainlog's folder in an XDG base directory. The specification says to ignore a relative value."""
    base = Path(os.environ.get(variable, ""))
    return (base if base.is_absolute() else Path.home() / default) / "drainlog"


def cache_dir() -> Path:
    chosen = os.environ.get("DRAINLOG_CACHE_DIR")
    return Path(chosen).absolute() if chosen else xdg_dir("XDG_CACHE_HOME", ".cache")


async def locate(toolset: Toolset, accept: Callable[[Path], bool] = lambda _: True) -> Path:
    """The directory that holds the toolset's programs. `accept` can turn down an installed copy."""
    for directory in _installed(toolset.programs[0]):
        if toolset.is_in(directory) and accept(directory):
            return directory
    return await fetch(toolset)


def _installed(program: str) -> Iterator[Path]:
    debian = sorted(map(str, DEBIAN_POSTGRES.glob("*/bin")), reverse=True)
    for entry in (os.environ.get("KUBEBUILDER_ASSETS", ""), *os.get_exec_path(), *debian):
        if entry and (found := shutil.which(program, path=entry)):
            # A link's siblings are beside its target. A wrapper has none there, and is passed over.
            yield Path(found).resolve().parent


async def fetch(toolset: Toolset) -> Path:
    """The directory of conda-forge's copy, which is downloaded unless the cache has it."""
    cache = cache_dir()
    prefix = cache / re.sub(r"[^\w.]+", "-", " ".join(toolset.specs)).strip("-.")
    # Packages have their prefix written into them, so a finished one cannot be renamed into place.
    finished = prefix / ".finished"

    def cached() -> bool:
        return finished.exists() and toolset.is_in(prefix / "bin")

    if cached():
        return prefix / "bin"
    programs, specs = ", ".join(toolset.programs), ", ".join(toolset.specs)
    try:
        cache.mkdir(parents=True, exist_ok=True)
        async with hold(cache / "fetch.lock", FETCH_WAIT_SECONDS):
            if not cached():
                print(f"Fetching {specs} from {CHANNEL} into {cache} (only once)", file=sys.stderr, flush=True)
                shutil.rmtree(prefix, ignore_errors=True)
                await _install(toolset.specs, prefix, cache)
                if not toolset.is_in(prefix / "bin"):
                    raise FileNotFoundError("the packages do not hold these programs")
                finished.touch()
    except Exception as error:  # rattler's errors share no base class
        raise Unreachable(
            f"Found no usable {programs} on this machine, and could not fetch {specs} from {CHANNEL} into {cache}: "
            f"{' '.join(str(error).split())}. "
            "Check the network and DRAINLOG_CACHE_DIR, or install the programs on PATH."
        ) from error
    return prefix / "bin"


async def _install(specs: tuple[str, ...], prefix: Path, cache: Path) -> None:
    from rattler import Gateway, VirtualPackage, install, solve  # slow to load, and most runs fetch nothing

    gateway = Gateway(cache_dir=cache / "repodata")
    records = await solve([CHANNEL], specs, gateway=gateway, virtual_packages=VirtualPackage.detect())
    megabytes = sum(record.size or 0 for record in records) / 1e6
    print(f"  {len(records)} packages, {megabytes:.0f} MB", file=sys.stderr, flush=True)
    await install(records, prefix, cache_dir=cache / "packages", show_progress=sys.stderr.isatty())
    print("  done", file=sys.stderr, flush=True)
