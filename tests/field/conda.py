"""A case in a conda environment of the job's own, which a package manager has then broken."""

from tests.field.settings import InstallError
from tests.field.workspace import JOB_SECONDS, Case
from tests.support import cache

_ACTIVATE = 'eval "$("$1" shell activate --shell bash --prefix "$2")"; shift 2; exec "$@"'


class CondaCase(Case):
    """Its environment is installed in place, since R and others have their folder compiled in."""

    def install_environment(self, workspace, setting):
        job = self.job
        prefix = self.user.home / "env"
        change = ["--quiet", "--yes", "--prefix", prefix]
        try:
            cache.conda_create(prefix, *job.conda)
            if job.install:
                cache.uv("pip", "install", "-q", "--python", prefix / "bin/python", *job.install)
            if job.remove:
                cache.run_installer(cache.micromamba(), "remove", *change, "--force", *job.remove)
            if job.force:
                options = ["--no-deps", "--override-channels", "--channel", "conda-forge"]
                cache.run_installer(cache.micromamba(), "install", *change, *options, *job.force)
        except AssertionError as error:
            raise InstallError(str(error)) from None
        return self.user.own(prefix)

    def run_job(self, **variables):
        """Run the job. Any but a Python one runs in the activated environment."""
        if not self.job.program:
            return super().run_job(**variables)
        micromamba = cache.conda_environment("micromamba", "micromamba") / "bin/micromamba"
        activate = ["bash", "-c", _ACTIVATE, "activate", micromamba, self.environment]
        return self.run(self.user, *activate, *self.job_command, seconds=JOB_SECONDS, **variables)
