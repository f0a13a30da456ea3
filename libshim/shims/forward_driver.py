"""Gives a consumer NVIDIA's forward-compatibility package, in a folder of its own."""

from collections.abc import Iterable

from libshim.formats.receipt import ForwardDriver
from libshim.host.folders import glob_sorted, real_path
from libshim.model.forward_compatibility import DRIVER_NAMES
from libshim.model.plan import HelperPlan
from libshim.shims.hook.forward_driver import FORWARD_FOLDER
from libshim.shims.link_builder import LinkBuilder


def build_forward_driver(plans: Iterable[HelperPlan], builder: LinkBuilder) -> ForwardDriver | None:
    """Return the record of the release among one consumer's plans, if there is one."""
    for plan in plans:
        if not (plan.driver and plan.file):
            continue
        files = dict.fromkeys(DRIVER_NAMES, plan.file)
        for pattern in builder.loader.knowledge.drivers.forward_compatibility.companions:
            for path in glob_sorted(plan.file.parent, pattern):
                if path.is_file():
                    files[path.name] = real_path(path)
        links = []
        for name, file in files.items():
            links.append(builder.build_for_data(f"{FORWARD_FOLDER}/{name}", file, FORWARD_FOLDER))
        return ForwardDriver(plan.driver, plan.need.minimum, tuple(links))
    return None
