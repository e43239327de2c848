"""Runs clang-tidy in parallel, skipping each file that has passed with the same inputs.

The inputs are the tool's version and settings, the compile command, and the content of every file
that the source includes. The checkout's path is left out, so that clones share one cache.
"""

import argparse
import functools
import hashlib
import json
import re
import shlex
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
KEEP_UNUSED_SECONDS = 30 * 24 * 3600
# The compile commands are g++'s, and clang need not know each of its warnings.
TIDY = ["clang-tidy", "--quiet", "--extra-arg=-Wno-unknown-warning-option"]
SETTINGS = ROOT / ".clang-tidy"
# These checks ignore included files, which a unit's members are. So a member that has a
# using-declaration or a namespace alias is also checked by itself.
MAIN_FILE_CHECKS = "--checks=-*,misc-unused-alias-decls,misc-unused-using-decls"
NEEDS_MAIN_FILE_CHECKS = re.compile(r"\busing [\w:]+[;,]|\bnamespace \w+ =")


@dataclass(frozen=True)
class Unit:
    """One entry of compile_commands.json."""

    source: Path
    directory: Path
    command: list[str]

    @staticmethod
    def of(entry: dict[str, str]) -> "Unit":
        source = Path(entry["file"]).resolve()
        return Unit(source, Path(entry["directory"]), shlex.split(entry["command"]))

    @functools.cached_property
    def members(self) -> list[Path]:
        """The sources that CMake joined into this one, or else the source itself."""
        if self.source.parent.name != "Unity":
            return [self.source]
        names = re.findall(r'#include "(.*)"', self.source.read_text())
        return [(ROOT / name).resolve() for name in names]

    @property
    def compiler_and_flags(self) -> list[str]:
        """CMake's command ends with -o OBJECT -c SOURCE."""
        return self.command[: self.command.index("-o")]

    @functools.cached_property
    def inputs(self) -> list[Path] | None:
        """The source and all that it includes, or None if it does not preprocess."""
        command = [*self.compiler_and_flags, "-M", str(self.source)]
        result = subprocess.run(command, cwd=self.directory, capture_output=True, text=True)
        if result.returncode != 0:
            return None
        _target, *names = shlex.split(result.stdout.replace("\\\n", " "))
        return [self.directory / name for name in names]


@functools.cache
def digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


class Checker:
    def __init__(self, build_dir: Path, cache_dir: Path) -> None:
        self._build_dir = build_dir
        self._cache_dir = cache_dir
        version = subprocess.check_output([TIDY[0], "--version"], text=True)
        # Other lines of the version text name the host's CPU.
        self._tool = [*TIDY, MAIN_FILE_CHECKS]
        self._tool += [line for line in version.splitlines() if "version" in line]

    def _stamp(self, unit: Unit) -> Path | None:
        if unit.inputs is None:
            return None
        key = "\0".join([*self._tool, *unit.command, *map(digest, [*unit.inputs, SETTINGS])])
        key = key.replace(str(self._build_dir), "<build>").replace(str(ROOT), "<root>")
        return self._cache_dir / hashlib.sha256(key.encode()).hexdigest()

    def _failures(self, unit: Unit) -> list[str]:
        """What each run of clang-tidy that failed has printed."""
        runs = [[f"-p={self._build_dir}", str(unit.source)]]
        runs += [
            [MAIN_FILE_CHECKS, str(member), "--", *unit.compiler_and_flags[1:]]
            for member in unit.members
            if member != unit.source and NEEDS_MAIN_FILE_CHECKS.search(member.read_text())
        ]
        tidy = [*TIDY, f"--config-file={SETTINGS}"]
        results = [subprocess.run([*tidy, *run], capture_output=True, text=True) for run in runs]
        return [result.stdout + result.stderr for result in results if result.returncode != 0]

    def check(self, unit: Unit) -> bool:
        stamp = self._stamp(unit)
        if stamp is None or not stamp.exists():
            start = time.monotonic()
            failures = self._failures(unit)
            names = " ".join(str(member.relative_to(ROOT)) for member in unit.members)
            print(f"clang-tidy {names}: {time.monotonic() - start:.0f} s")
            if failures:
                print(*failures, sep="\n")
                return False
        if stamp is not None:
            stamp.touch()
        return True

    def forget_unused(self) -> None:
        for stamp in self._cache_dir.iterdir():
            if time.time() - stamp.stat().st_mtime > KEEP_UNUSED_SECONDS:
                stamp.unlink(missing_ok=True)


def select_units(build_dir: Path, files: list[Path]) -> list[Unit]:
    """The units of the named sources, and for each named header one unit that includes it."""
    entries = json.loads((build_dir / "compile_commands.json").read_text())
    units = {
        member: unit
        for entry in entries
        if (unit := Unit.of(entry)).source.suffix in (".cc", ".cxx")
        and not unit.source.is_relative_to(build_dir / "generated")
        for member in unit.members
    }
    selected = {path: units[path] for path in files if path in units}
    for path in files:
        if path.suffix == ".cc" and path not in units:
            print(f"clang-tidy {path.relative_to(ROOT)}: skipped, not part of this build")
        elif path.suffix == ".h":
            if path.with_suffix(".cc") in units:
                selected[path.with_suffix(".cc")] = units[path.with_suffix(".cc")]
                continue
            include = f'#include "{path.relative_to(ROOT)}"'
            users = [source for source in [*selected, *units] if include in source.read_text()]
            selected.update((source, units[source]) for source in users[:1])
    return list({unit.source: unit for unit in selected.values()}.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build-dir", type=Path, required=True)
    parser.add_argument("--cache-dir", type=Path, required=True)
    parser.add_argument("--jobs", type=int, required=True)
    parser.add_argument("files", type=Path, nargs="+")
    arguments = parser.parse_args()

    build_dir = arguments.build_dir.resolve()
    arguments.cache_dir.mkdir(parents=True, exist_ok=True)
    checker = Checker(build_dir, arguments.cache_dir)
    units = select_units(build_dir, [path.resolve() for path in arguments.files])
    with ThreadPoolExecutor(arguments.jobs) as pool:
        passed = sum(pool.map(checker.check, units))
    checker.forget_unused()
    print(f"clang-tidy: {passed} of {len(units)} units are clean")
    sys.exit(passed != len(units))


if __name__ == "__main__":
    main()
