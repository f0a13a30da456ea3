"""Consumers that are no package: the user's own script, and programs that no Python starts."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from libshim.model.names import library_filename
from libshim.model.need import Consumer
from libshim.model.options import Options
from libshim.model.target import Target
from libshim.needs.consumer_scan import ConsumerScan
from libshim.needs.named import add_named_needs, split_need

ANY_SCRIPT = "__main__"  # The hook serves it whenever Python starts, and `train.py` when that does.
ANY_COMMAND = "__run__"  # The hook never serves it. `run` and `activate` do.
_DISPLAY_NAMES = {ANY_SCRIPT: "your Python code", ANY_COMMAND: "your command"}


def is_script(name: str) -> bool:
    return name in (ANY_SCRIPT, ANY_COMMAND) or name.endswith(".py")


def filter_package_needs(needs: Sequence[str], target: Target) -> list[str]:
    """All, where the target is a program."""
    return [text for text in needs if not (target.interpreter and is_script(split_need(text)[0]))]


def add_script_consumers(census: ConsumerScan, options: Options, target: Target) -> ConsumerScan:
    """Given a census `filter_package_needs`, adds the other consumers, and marks what was observed."""
    others = [text for text in options.needs if not filter_package_needs([text], target)]
    asked = [
        (script, library_filename(word, target.platform.system))
        for script, word in map(split_need, others)
    ]
    scripts = [
        add_named_needs(
            Consumer(
                script,
                target.path / script,
                modules=(script,),
                called=_DISPLAY_NAMES.get(script, ""),
            ),
            [name for owner, name in asked if owner == script],
        )
        for script in dict.fromkeys(owner for owner, _ in asked)
    ]
    observed = {split_need(text) for text in options.observed}
    consumers = [
        _mark_observed_needs(consumer, observed) for consumer in (*census.consumers, *scripts)
    ]
    saved = (*census.needs, *map(":".join, asked))
    return replace(census, consumers=tuple(consumers), needs=saved)


def _mark_observed_needs(consumer: Consumer, observed: Collection[tuple[str, str]]) -> Consumer:
    names = {name for owner, name in observed if owner in ("", consumer.name, *consumer.modules)}
    needs = (replace(n, known_as="observed") if n.name in names else n for n in consumer.needs)
    return replace(consumer, needs=tuple(needs))
