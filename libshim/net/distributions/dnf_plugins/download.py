"""`dnf download NEVRA...`, for a dnf 4 that has no plugins. It runs in dnf's own Python."""

import os

import dnf
import dnf.cli


@dnf.plugin.register_command
class DownloadCommand(dnf.cli.Command):
    """The `download` command, which saves the named packages in the current folder."""

    aliases = ("download",)
    summary = "Download packages to the current folder"

    @staticmethod
    def set_argparser(parser):
        parser.add_argument("packages", nargs="+")

    def configure(self):
        self.cli.demands.sack_activation = True
        self.cli.demands.available_repos = True

    def run(self):
        """Find each package in the repositories, and download them all."""
        packages = []
        for name in self.opts.packages:
            found = dnf.subject.Subject(name).get_best_query(self.base.sack).available()
            if not found:
                raise dnf.exceptions.Error("No package " + name + " available.")
            packages.append(found[0])
        self.base.conf.destdir = os.getcwd()
        self.base.repos.all().pkgdir = os.getcwd()
        self.base.download_packages(packages, self.base.output.progress)
