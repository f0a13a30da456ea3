"""Decide whether libshim's warnings name what a job lacks, without asking libshim."""

import re

# Debian's fontconfig brings fonts, so a job that is proved with libraries alone may need those too.
FONTS = re.compile(r"\b(font)s?\b")
LIBRARY_NAME = re.compile(r"\blib[\w+.-]+|[\w+.-]+\.(?i:dll)\b")
LIBRARY_FILE = re.compile(r"\blib[\w+.-]+?\.so\b")
PROGRAM_NAME = re.compile(r"the program `(.+?)`")
SEARCHED_FOR = re.compile(r"find library=(\S+)")
FOUND = re.compile(r"file=(\S+) \[\d+\];\s+generating link map")
# A warning or an error with the indented lines under it, or a table's row for an unmet need.
# A row that calls a library optional gives no warning.
COMPLAINT = re.compile(
    r"^(?:warning|error)\b.*(?:\n[ \t]+\S.*)*|^  (?:missing|unusable) .*",
    re.MULTILINE | re.IGNORECASE,
)


def lacking_libraries(case, release, failed_job):
    """Return the stems of the libraries that a failing job lacks.

    They are those that the loader did not find, those that the job's error names, and those that
    its Debian packages are named after. `ctypes.util.find_library` never asks the loader.
    `font` counts as one of them if the job's error has that word. A Windows job states them.
    """
    if case.job.lacks:
        return set(map(library_stem, case.job.lacks))
    names = _not_found_by_loader(case)
    names += LIBRARY_FILE.findall(failed_job.stderr)
    names += FONTS.findall(failed_job.stderr)
    for package in case.job.debian_packages(release):
        if package.startswith("lib"):
            names.append(package)
    return {library_stem(name) for name in names}


def relevant_complaint(output, lacking):
    """Return the first complaint in `output` that names a stem in `lacking`, or None."""
    for complaint in COMPLAINT.findall(output):
        for name in LIBRARY_NAME.findall(complaint) + FONTS.findall(complaint):
            if library_stem(name) in lacking:
                return " ".join(complaint.split())
    return None


def program_complaint(output, case, release, failed_job):
    """Return the first complaint in `output` about a program that a job lacks, or None.

    The job's error, one of its Debian packages or its own list has to name that program.
    """
    names = [*case.job.debian_packages(release), *case.job.lacks]
    evidence = " ".join([failed_job.stderr, *names]).lower()
    for complaint in COMPLAINT.findall(output):
        if any(name.lower() in evidence for name in PROGRAM_NAME.findall(complaint)):
            return " ".join(complaint.split())
    return None


def library_stem(name):
    """Return what a file and its package share: `usb` for `libusb-1.0.so.0` and `libusb-1.0-0`."""
    stem = name.lower().removeprefix("lib").removesuffix(".dll")
    stem = stem.partition(".so")[0].removesuffix("t64")
    return re.sub(r"[-_.\d]+$", "", stem).replace("_", "-")


def _not_found_by_loader(case):
    """Run the job under `LD_DEBUG`, and return the names that the loader searched for in vain."""
    case.run_job(LD_DEBUG="libs,files", LD_DEBUG_OUTPUT=case.user.home / "loader-trace")
    searched_for = set()
    found = set()
    for trace in case.user.home.glob("loader-trace.*"):
        text = trace.read_text(errors="replace")
        searched_for.update(SEARCHED_FOR.findall(text))
        found.update(FOUND.findall(text))
        trace.unlink()
    return sorted(searched_for - found)
