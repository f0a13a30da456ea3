"""The wrapper of a helper program on Windows. `launcher.c` describes the script that it reads."""

from pathlib import Path

from libshim.store.program_launch import ProgramLaunch

_BUILD = Path(__file__).with_name("libshim-launcher-x86_64.pe")


def format_launcher_script(launch: ProgramLaunch) -> str:
    """Return the text that has the launcher start a program with its variables."""
    lines = [launch.command[0]]
    lines += [f"={name}={value}" for name, value in launch.defaults.items()]
    lines += [f"<{name}={value}" for name, value in launch.prepended.items()]
    return "".join(f"{line}\n" for line in lines)


def build_launcher_files(path: str, script: str) -> dict[str, bytes]:
    """Return, by path, the files that make Windows find a program as `path`."""
    return {f"{path}.exe": _BUILD.read_bytes(), f"{path}.exe.txt": script.encode()}
