"""Consumers that are no package: the user's own script, and programs that no Python starts."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from libshim.model.names import library_named
from libshim.model.need import Consumer
from libshim.model.options import Options
from libshim.model.target import Target
from libshim.needs.census import Census
from libshim.needs.named import also_needing, split_need

ANY_SCRIPT = "__main__"  # The hook serves it whenever Python starts, and `train.py` when that does.
UNDER_RUN = "__run__"  # The hook never serves it. `run` and `activate` do.
_CALLED = {ANY_SCRIPT: "your Python code", UNDER_RUN: "your command"}


def is_script(name: str) -> bool:
    return name in (ANY_SCRIPT, UNDER_RUN) or name.endswith(".py")


def of_packages(needs: Sequence[str], target: Target) -> list[str]:
    """All, where the target is a program."""
    return [text for text in needs if not (target.interpreter and is_script(split_need(text)[0]))]


def with_scripts(census: Census, options: Options, target: Target) -> Census:
    """Given a census `of_packages`, adds the other consumers, and marks what was observed."""
    others = [text for text in options.needs if not of_packages([text], target)]
    asked = [
        (script, library_named(word, target.platform.system))
        for script, word in map(split_need, others)
    ]
    scripts = [
        also_needing(
            Consumer(
                script, target.path / script, modules=(script,), called=_CALLED.get(script, "")
            ),
            [name for owner, name in asked if owner == script],
        )
        for script in dict.fromkeys(owner for owner, _ in asked)
    ]
    observed = {split_need(text) for text in options.observed}
    consumers = [_marked(consumer, observed) for consumer in (*census.consumers, *scripts)]
    saved = (*census.needs, *map(":".join, asked))
    return replace(census, consumers=tuple(consumers), needs=saved)


def _marked(consumer: Consumer, observed: Collection[tuple[str, str]]) -> Consumer:
    names = {name for owner, name in observed if owner in ("", consumer.name, *consumer.modules)}
    needs = (replace(n, known_as="observed") if n.name in names else n for n in consumer.needs)
    return replace(consumer, needs=tuple(needs))
