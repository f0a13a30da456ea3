"""All that the reading of a log takes from the manifests."""

import re

from libshim.knowledge import Knowledge
from libshim.model.names import compile_globs
from libshim.model.toolkit import Generation
from libshim.model.versions import parse_version


class LogKnowledge:
    def __init__(self, knowledge: Knowledge) -> None:
        self._cuda, self._tensorflow = knowledge.toolkits["cuda"], knowledge.stacks["tensorflow"]
        self.logs = knowledge.logs
        self.library_globs = [
            glob for each in knowledge.families.values() for glob in each.linux + each.windows
        ]
        self.library_pattern: re.Pattern[str] = compile_globs(
            self.library_globs
        )  # The files of every family.
        self.family_of = knowledge.family_of
        self.generation_for_version = self._cuda.find_generation
        self.generations_with_library = self._cuda.generations_with_file
        self.is_gpu_library = knowledge.is_toolkit_library

    def generations_with_all_libraries(self, names: list[str]) -> list[Generation]:
        """The generations that have every one of these names, among those that tell."""
        options = [rows for rows in map(self.generations_with_library, names) if rows]
        return [
            row
            for row in self._cuda.generations
            if options and all(row in rows for rows in options)
        ]

    def describe_generations(self, rows: list[Generation]) -> str:
        """Such as `CUDA 10.1`."""
        # From 11 on, a whole major version shares its names, but for a few in 11.0 and 11.1.
        majors = sorted({row.first_version[0] for row in rows})
        whole = majors[0] >= 11 and rows == [
            row for row in self._cuda.generations if row.first_version[0] in majors
        ]
        versions = [str(major) for major in majors] if whole else [row.version for row in rows]
        return f"CUDA {_format_version_range(versions[0], versions[-1])}"

    def describe_tensorflow_releases(self, rows: list[Generation]) -> str:
        """Such as `TensorFlow 2.1 to 2.3`, or nothing."""
        releases = self._tensorflow.releases
        fit = [
            i
            for i, x in enumerate(releases)
            if self.generation_for_version(parse_version(x.cuda)) in rows
        ]
        if not fit:
            return ""
        first, later = releases[fit[0]].version, releases[fit[-1] + 1 :]
        if not later:
            return f"TensorFlow {first} and later"
        major, minor = parse_version(later[0].version)
        return f"TensorFlow {_format_version_range(first, f'{major}.{minor - 1}')}"


def _format_version_range(first: str, last: str) -> str:
    return first if first == last else f"{first} to {last}"
