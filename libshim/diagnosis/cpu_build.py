"""Why a build has no GPU code, and the command that would replace it with one that has."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from libshim.diagnosis.installers import conda_installer, wheel_installer
from libshim.host import Host
from libshim.model.findings import Finding, Severity
from libshim.model.names import compile_globs
from libshim.model.need import Consumer
from libshim.model.stack import CpuBuild, Stack
from libshim.model.target import CondaPackage, Distribution, Target
from libshim.model.versions import Version, format_version, parse_version


@dataclass(frozen=True)
class _InstalledFramework:
    """All of a framework's packages in one environment. They write to the same folder."""

    version: str
    wheels: tuple[Distribution, ...]
    conda_packages: tuple[CondaPackage, ...]

    @property
    def wheel_names(self) -> list[str]:
        return [wheel.name for wheel in self.wheels]

    @property
    def conda_names(self) -> list[str]:
        return [package.name for package in self.conda_packages]

    def wheels_named_in_rule(self, rule: CpuBuild) -> list[str]:
        return [name for name in self.wheel_names if name in rule.distributions]

    def matches(self, rule: CpuBuild, target: Target) -> bool:
        """Say whether this installation meets every condition of a rule."""
        if rule.system not in (None, target.platform.system):
            return False
        if rule.machine not in (None, target.platform.machine):
            return False
        release = parse_version(self.version) or (0,)
        if not parse_version(rule.from_release) <= release < parse_version(rule.until_release):
            return False
        is_from_conda = bool(self.conda_packages) and not self.wheels
        if rule.from_conda and not is_from_conda:
            return False
        return not rule.distributions or bool(self.wheels_named_in_rule(rule))


def cpu_only_finding(consumer: Consumer, target: Target, host: Host) -> Finding:
    """Return the finding for a build with no GPU code.

    It is an error only where the user evidently wanted the GPU.
    """
    severity: Severity
    if consumer.wants_gpu:
        severity = "error"
        summary = f"{consumer.title} has no GPU code, so no library can help"
        condition = ""
    else:
        severity = "info"
        summary = f"{consumer.title} does not use CUDA"
        condition = "if you want it on an NVIDIA GPU: "

    if framework := consumer.stack:
        installed = _find_installed_framework(framework, consumer, target)
        for rule in framework.cpu_builds:
            if installed.matches(rule, target):
                message = f"{summary}: {_explain_cpu_build(rule, installed)}."
                hint = condition + _gpu_build_hint(rule, installed, target, host)
                return Finding("cpu-only-build", severity, message, hint)
    hint = f"install a build of {consumer.name} that was made for CUDA, then run `libshim fix`."
    return Finding("cpu-only-build", severity, f"{summary}.", condition + hint)


def _find_installed_framework(
    framework: Stack, consumer: Consumer, target: Target
) -> _InstalledFramework:
    """Return the wheels and conda packages that make up a consumer."""
    distribution = consumer.distribution
    site = distribution.site_directory if distribution else consumer.location.parent
    conda_packages = _find_conda_packages(framework, site, target)
    wheels = _find_distributions(framework, site, target)
    if conda_packages:
        wheels = [wheel for wheel in wheels if wheel.installer not in ("conda", "")]

    version = ""
    if distribution:
        version = distribution.version.partition("+")[0]
    elif conda_packages:
        version = conda_packages[0].version
    return _InstalledFramework(version, tuple(wheels), tuple(conda_packages))


def _find_conda_packages(framework: Stack, site: Path, target: Target) -> list[CondaPackage]:
    """Return a framework's conda packages, if the copy in `site` can be theirs."""
    if not site.is_relative_to(target.path):  # The user's site-packages outrank conda's.
        return []
    is_framework = compile_globs(framework.distributions + framework.conda_packages).match
    return [package for package in target.conda_packages if is_framework(package.name)]


def _find_distributions(framework: Stack, site: Path, target: Target) -> list[Distribution]:
    """Return a framework's Python distributions in `site`, whichever tool installed them."""
    is_framework = compile_globs(framework.distributions).match
    distributions = []
    for distribution in target.distributions:
        if is_framework(distribution.name) and distribution.site_directory == site:
            distributions.append(distribution)
    return distributions


def _explain_cpu_build(rule: CpuBuild, installed: _InstalledFramework) -> str:
    """Return a rule's reason, filled in with the package that is at fault."""
    if rule.from_conda:
        return _explain_conda_cpu_build(rule, installed.conda_packages)
    at_fault = installed.wheels_named_in_rule(rule)
    reason = rule.why.format(package=next(iter(at_fault), ""))
    others = [name for name in installed.wheel_names if name not in at_fault]
    if at_fault and others:
        reason += f", and its files replaced those of `{others[0]}`"
    return reason


def _explain_conda_cpu_build(rule: CpuBuild, packages: Sequence[CondaPackage]) -> str:
    """Return a rule's reason, filled in with the conda package that holds the code."""
    metapackages = [package for package in packages if "gpu" in package.name]
    at_fault = min(packages, key=lambda package: (package in metapackages, package.name))
    reason = rule.why.format(package=f"{at_fault.name}={at_fault.version}={at_fault.build}")
    if metapackages and at_fault not in metapackages:
        reason += f", although `{metapackages[0].name}` is installed (a metapackage with no code)"
    return reason


def _gpu_build_hint(
    rule: CpuBuild, installed: _InstalledFramework, target: Target, host: Host
) -> str:
    """Return the steps that replace a CPU build with the GPU build that a rule names."""
    if rule.conda:
        return _conda_build_hint(rule, installed, target, host)
    if not rule.pip:
        return rule.advice
    if python := _find_unsupported_python(rule, target):
        return _new_environment_hint(rule, installed, python)
    return _wheel_build_hint(rule, installed, target, host)


def _conda_build_hint(
    rule: CpuBuild, installed: _InstalledFramework, target: Target, host: Host
) -> str:
    """Return the steps that install a GPU build with conda, and another Python if it needs one."""
    conda = conda_installer(target, host)
    specs = _fill_in_version(rule.conda, installed.version)
    notes = [rule.advice, conda.note]
    if python := _find_unsupported_python(rule, target):
        oldest, newest = _supported_pythons(rule)
        specs.append(f"python>={format_version(oldest)},<{newest[0]}.{newest[1] + 1}")
        notes.insert(0, f"That also replaces Python {format_version(python)}.")

    # A metapackage pins the old build, and is not replaced along with it.
    conflicts = [name for name in installed.conda_names if name in rule.conda_conflicts]
    commands = []
    if conflicts:
        commands.append(conda.uninstall_command(conflicts))
    commands.append(conda.install_command(specs))
    return _format_steps(commands, notes)


def _wheel_build_hint(
    rule: CpuBuild, installed: _InstalledFramework, target: Target, host: Host
) -> str:
    """Return the steps that remove the installed packages, and install a GPU build's wheel."""
    conda = conda_installer(target, host)
    pip = wheel_installer(target, next(iter(installed.wheels), None))
    commands = []
    if installed.conda_packages:
        commands.append(conda.uninstall_command(installed.conda_names))
    if installed.wheels:  # All of them, since removing one deletes the files that they share.
        commands.append(pip.uninstall_command(installed.wheel_names))
    commands.append(pip.install_command(_fill_in_version(rule.pip, installed.version)))
    return _format_steps(commands, [rule.advice])


def _new_environment_hint(rule: CpuBuild, installed: _InstalledFramework, python: Version) -> str:
    """Return the steps for a GPU build that has no wheel for this Python."""
    _, newest = _supported_pythons(rule)
    specs = " ".join(f'"{spec}"' for spec in _fill_in_version(rule.pip, installed.version))
    hint = (
        f"make a new environment with Python {format_version(newest)} "
        f"(this one has {format_version(python)}), "
        f"and in it run `python -m pip install {specs}`, then `libshim fix`. {rule.advice}"
    )
    return hint.strip()


def _find_unsupported_python(rule: CpuBuild, target: Target) -> Version:
    """Return the target's Python version if the GPU build is not made for it, or else `()`."""
    if not target.interpreter:
        return ()
    python = target.interpreter.version[:2]
    oldest, newest = _supported_pythons(rule)
    return () if oldest <= python <= newest else python


def _supported_pythons(rule: CpuBuild) -> tuple[Version, Version]:
    """Return the oldest and the newest Python that a rule's GPU build is made for."""
    oldest, newest = rule.pythons or ("0", "999")
    return parse_version(oldest), parse_version(newest)


def _fill_in_version(specs: Sequence[str], version: str) -> list[str]:
    """Return package specs with `{version}` filled in, or unpinned if the version is unknown."""
    return [spec.format(version=version).removesuffix("==") for spec in specs]


def _format_steps(commands: Sequence[str], notes: Sequence[str]) -> str:
    """Return a hint that runs `commands` and then the fix, followed by any notes."""
    steps = ", then ".join(f"`{command}`" for command in (*commands, "libshim fix"))
    return " ".join(filter(None, (f"run {steps}.", *notes)))
