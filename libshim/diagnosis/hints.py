"""The next thing to type, for a need that is unmet."""

from dataclasses import dataclass

from libshim.knowledge import Knowledge
from libshim.model.findings import Finding
from libshim.model.formatting import quote_for_shell
from libshim.model.names import library_major_version
from libshim.model.need import Consumer
from libshim.model.plan import Candidate, ConsumerPlan
from libshim.model.platform import Platform
from libshim.model.versions import format_version


@dataclass(frozen=True)
class HintBuilder:
    consumer: Consumer
    consumer_plan: ConsumerPlan | None  # What a fix could do, or has done.
    knowledge: Knowledge
    platform: Platform
    fix_command: str  # `libshim fix`, with the target if one was named.
    search_timed_out: bool = False  # The search of this machine stopped early.
    skipped_download_hint: str | None = (
        None  # The hint for a download that could have been made, and was not.
    )
    has_blocking_fault: bool = False  # Another fault has to be put right first.
    skip_reason: Finding | None = None  # Why the fix left it as it was.

    def build_hint(self, name: str, choice: Candidate | None, lost: Candidate | None) -> str:
        """`lost` is the file that came nearest."""
        command, is_here = self.fix_command, choice and choice.form != "download"
        if not is_here and lost and lost.is_untrusted:
            place = quote_for_shell(str(lost.search_location))
            return f"if you trust that file, run `{command} --search {place}`."
        if (
            choice and self.consumer_plan and self.consumer_plan.is_skipped
        ):  # What holds it up comes first.
            unmet = (
                other
                for other, is_required in self.consumer_plan.unmet_needs.items()
                if is_required
            )
            return (
                self.skip_reason.hint
                if self.skip_reason
                else self.build_hint(next(unmet), None, None)
            )
        # About the whole plan, so that one sentence serves for all that it cures.
        if choice and (not is_here or (self.consumer_plan and self.consumer_plan.needs_a_download)):
            return f"`{command}` downloads what is missing, without root."
        if choice:
            return f"`{command}` repairs this without root."
        if self.has_blocking_fault:
            return f"put that right first, since no download can help until then. Then `{command}`."
        built_with = self.consumer.toolkit_for(self.knowledge.family_of(name))
        rows = self.knowledge.rows_providing(name, built_with, self.platform)
        if rows and all(row.elsewhere for row in rows):
            package = f"{rows[0].name}{rows[0].versions}"
            return f"install `{package}`, which fetches it from its maker, then run `{command}`."
        if self.skipped_download_hint and rows:
            return self.skipped_download_hint
        if self._may_be_in_an_index(name):
            finds = "looks for it in your distribution and conda-forge, without root"
            finds = finds if self.platform.system == "linux" else "looks for it in conda-forge"
            return self.skipped_download_hint or f"`{command}` {finds}."
        if self.knowledge.data.relocation_problem(name) and (
            why := self._explain_no_download(name)
        ):
            return f"{why.rstrip(': ')}."
        search = f"unpack it in any folder, and run `{command} --search PATH` with that"
        return f"{self._explain_no_download(name)}get {self._describe_manual_download(name)}, {search}."

    def _may_be_in_an_index(self, name: str) -> bool:
        """Until one has been asked."""
        considered = (
            self.consumer_plan.considered_candidates.get(name, ()) if self.consumer_plan else ()
        )
        was_asked = (self.consumer_plan and name in self.consumer_plan.provider_misses) or any(
            c.is_packed for c in considered
        )
        return self.knowledge.family_of(name).kind == "general" and not was_asked

    def _explain_no_download(self, name: str) -> str:
        if not self.consumer_plan:
            return ""
        offered = [
            c
            for c in self.consumer_plan.considered_candidates.get(name, ())
            if c.form == "download"
        ]
        least = self.consumer.minimums.get(self.knowledge.family_of(name).id, ())
        # The oldest that is new enough asks the least of the machine. Else the newest is nearest.
        offered.sort(key=lambda candidate: candidate.version)
        offered = [c for c in offered if c.version >= least] or offered[::-1]
        reasons = [
            f"`{c.package}` {c.objection.text}" for c in offered if c.package and c.objection
        ]
        misses = [miss.text for miss in self.consumer_plan.provider_misses.get(name, ())]
        is_general = self.knowledge.family_of(name).kind == "general"
        reasons += [", and ".join(misses)] if is_general and misses else misses
        return f"{reasons[0].rstrip('.')}: " if reasons else ""

    def _describe_manual_download(self, name: str) -> str:
        family = self.knowledge.family_of(name)
        toolkit, version = self.knowledge.toolkit_of(family), self.consumer.toolkit_for(family)
        if not version:
            return f"`{name}` from another machine or from its maker"
        built_with = f"{toolkit.title} {format_version(version)}"
        if not family.separate:
            return f"the {built_with} toolkit from {toolkit.source}"
        release = " ".join(
            filter(None, [family.title, format_version(library_major_version(name))])
        )
        return f"{release} for {built_with} from {toolkit.source}"
