"""Why a build has no GPU code, and the command that would replace it with one that has."""

from dataclasses import dataclass

from libshim.diagnosis.installers import conda_installer, wheel_installer
from libshim.host import Host
from libshim.model.findings import Finding, Severity
from libshim.model.names import compile_globs
from libshim.model.need import Consumer
from libshim.model.stack import CpuBuild, Stack
from libshim.model.target import CondaPackage, Distribution, Target
from libshim.model.versions import format_version, parse_version


@dataclass(frozen=True)
class _InstalledFramework:
    """All of a framework's packages in one environment. They write to the same folder."""

    version: str
    wheels: tuple[Distribution, ...]
    conda_packages: tuple[CondaPackage, ...]

    @classmethod
    def from_target(
        cls, framework: Stack, consumer: Consumer, target: Target
    ) -> "_InstalledFramework":
        is_own = compile_globs(framework.distributions).match
        site = (
            consumer.distribution.site_directory
            if consumer.distribution
            else consumer.location.parent
        )
        own = [
            found
            for found in target.distributions
            if is_own(found.name) and found.site_directory == site
        ]
        is_conda_package = compile_globs(framework.distributions + framework.conda_packages).match
        conda = tuple(found for found in target.conda_packages if is_conda_package(found.name))
        if not site.is_relative_to(target.path):  # The user's site-packages outrank conda's.
            conda = ()
        wheels = tuple(found for found in own if not conda or found.installer not in ("conda", ""))
        version = next((package.version for package in conda), "")
        if consumer.distribution:
            version = consumer.distribution.version.partition("+")[0]
        return cls(version, wheels, conda)

    def wheels_named_in_rule(self, rule: CpuBuild) -> list[str]:
        return [found.name for found in self.wheels if found.name in rule.distributions]

    def matches(self, rule: CpuBuild, target: Target) -> bool:
        release = parse_version(self.version) or (0,)
        return (
            rule.system in (None, target.platform.system)
            and rule.machine in (None, target.platform.machine)
            and parse_version(rule.from_release) <= release < parse_version(rule.until_release)
            and (not rule.from_conda or (bool(self.conda_packages) and not self.wheels))
            and (not rule.distributions or bool(self.wheels_named_in_rule(rule)))
        )


def cpu_only_finding(consumer: Consumer, target: Target, host: Host) -> Finding:
    """An error only where the user evidently wanted the GPU."""
    severity: Severity = "error" if consumer.wants_gpu else "info"
    verdict = f"{consumer.title} has no GPU code, so no library can help"
    condition = ""
    if not consumer.wants_gpu:
        verdict = f"{consumer.title} does not use CUDA"
        condition = "if you want it on an NVIDIA GPU: "
    if framework := consumer.stack:
        installed = _InstalledFramework.from_target(framework, consumer, target)
        for rule in framework.cpu_builds:
            if installed.matches(rule, target):
                message = f"{verdict}: {_explain_cpu_build(rule, installed)}."
                hint = condition + _gpu_build_hint(rule, installed, target, host)
                return Finding("cpu-only-build", severity, message, hint)
    hint = f"install a build of {consumer.name} that was made for CUDA, then run `libshim fix`."
    return Finding("cpu-only-build", severity, f"{verdict}.", condition + hint)


def _explain_cpu_build(rule: CpuBuild, installed: _InstalledFramework) -> str:
    if rule.from_conda:
        labels = [package for package in installed.conda_packages if "gpu" in package.name]
        build = min(installed.conda_packages, key=lambda package: (package in labels, package.name))
        why = rule.why.format(package=f"{build.name}={build.version}={build.build}")
        if labels and build not in labels:
            why += f", although `{labels[0].name}` is installed (a metapackage with no code)"
        return why
    culprits = installed.wheels_named_in_rule(rule)
    why = rule.why.format(package=next(iter(culprits), ""))
    others = [found.name for found in installed.wheels if found.name not in culprits]
    if culprits and others:
        why += f", and its files replaced those of `{others[0]}`"
    return why


def _gpu_build_hint(
    rule: CpuBuild, installed: _InstalledFramework, target: Target, host: Host
) -> str:
    if not (rule.conda or rule.pip):
        return rule.advice
    python = target.interpreter.version[:2] if target.interpreter else ()
    oldest, newest = map(parse_version, rule.pythons or ("0", "999"))
    wrong_python = bool(python) and not oldest <= python <= newest
    specs = [spec.format(version=installed.version) for spec in rule.conda or rule.pip]
    specs = [spec.removesuffix("==") for spec in specs]  # Where the version is unknown.
    conda, commands, notes = conda_installer(target, host), [], [rule.advice]
    if rule.conda:
        # A metapackage pins the old build, and is not replaced along with it.
        pins = [
            found.name for found in installed.conda_packages if found.name in rule.conda_conflicts
        ]
        if wrong_python:
            specs.append(f"python>={format_version(oldest)},<{newest[0]}.{newest[1] + 1}")
            notes.insert(0, f"That also replaces Python {format_version(python)}.")
        commands = [conda.uninstall_command(pins)] if pins else []
        commands.append(conda.install_command(specs))
        notes.append(conda.note)
    elif wrong_python:
        return (
            f"make a new environment with Python {format_version(newest)} (this one has {format_version(python)}), "
            f"and in it run `{_pip_install_command(specs)}`, then `libshim fix`. {rule.advice}"
        ).strip()
    else:
        pip = wheel_installer(target, next(iter(installed.wheels), None))
        if installed.conda_packages:
            commands.append(
                conda.uninstall_command([found.name for found in installed.conda_packages])
            )
        if installed.wheels:  # All of them, since removing one deletes the files that they share.
            commands.append(pip.uninstall_command([found.name for found in installed.wheels]))
        commands.append(pip.install_command(specs))
    steps = ", then ".join(f"`{command}`" for command in (*commands, "libshim fix"))
    return " ".join(filter(None, (f"run {steps}.", *notes)))


def _pip_install_command(specs: list[str]) -> str:
    return "python -m pip install " + " ".join(f'"{spec}"' for spec in specs)
