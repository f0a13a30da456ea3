"""`dnf dump-config`, which gives dnf 4 the report of dnf 5. It runs in dnf's own Python."""

import dnf
import dnf.cli


@dnf.plugin.register_command
class DumpConfigCommand(dnf.cli.Command):
    """The `dump-config` command, which prints the settings as dnf has understood them."""

    aliases = ("dump-config",)
    summary = "Print the main settings, and those of each repository"

    def run(self):
        """Print what dnf 5 does for `--dump-main-config --dump-repo-config=*`."""
        print("======== Main configuration: ========")
        print(self.base.conf.dump())
        for repository in self.base.repos.values():
            print('======== "' + repository.id + '" repository configuration: ========')
            print(repository.dump())
