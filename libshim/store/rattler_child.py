"""A script that unpacks conda archives and links their files into a folder, with py-rattler.

It reads its request as JSON from standard input. After a failure it writes the error's text to
standard output, and exits with 1.

It has a process of its own because py-rattler's threads write on after the first error, or after
Ctrl-C. Only once the process has ended can what they wrote be removed.
"""

import asyncio
import json
import os
import sys
from pathlib import Path


async def install(archives: list[str], folder: str, final_folder: str, cache: str) -> None:
    """Unpack the archives in `cache`, and link their files into `folder`."""
    import rattler

    reading = map(rattler.RepoDataRecord.from_package_archive, archives)
    await rattler.install(
        await asyncio.gather(*reading),
        folder,
        cache_dir=Path(cache),
        execute_link_scripts=False,
        show_progress=False,
        alternative_target_prefix=final_folder,
    )


def main() -> None:
    """Carry out the request, and end at once, without waiting for py-rattler's threads."""
    request = json.load(sys.stdin)
    sys.path[:] = request.pop("import_path")
    try:
        asyncio.run(install(**request))
    except Exception as error:
        os.write(sys.stdout.fileno(), str(error).encode(errors="replace"))
        os._exit(1)
    os._exit(0)


if __name__ == "__main__":
    main()
