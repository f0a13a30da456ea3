"""Signed apt and rpm repositories on the loopback interface, made with the real tools.

with AptRepository(folder) as repository:
    repository.add("libtoy1", {f"{repository.LIB}/libtoy.so.1": library}, depends=["libbase2"])
    repository.publish()
    repository.configure(root)   # Now root/etc names it, and its key.

A package's file is given as a `Path` to copy, `bytes`, or a `str` for a link's target.
"""

import gzip
import os
import shutil
import subprocess
import tempfile
import time
from email.utils import formatdate
from pathlib import Path

from tests.support.servers import FileServer

SIGNER, STRANGER = "signer@example.org", "stranger@example.org"


class _Repository:
    def __init__(self, folder):
        self.folder, self.served = folder, folder / "served"
        self.served.mkdir(parents=True)
        self.server = FileServer(self.served)
        self._clock = time.time() - 3600

    def __enter__(self):
        self._gnupg = Path(tempfile.mkdtemp())  # A short path, for the agent's socket.
        for name in (SIGNER, STRANGER):
            self._run("gpg", "--batch", "--passphrase=", "--quick-gen-key", name, "rsa2048", "sign")
        self.server.__enter__()
        return self

    def __exit__(self, *_):
        self.server.__exit__()
        self._run("gpgconf", "--kill", "gpg-agent")
        shutil.rmtree(self._gnupg, ignore_errors=True)

    def downloads(self):
        """The names of the packages' files that have been asked for."""
        paths = (request.path for request in self.server.requests)
        return sorted(Path(path).name for path in paths if path.endswith((".deb", ".rpm")))

    def _run(self, *command, cwd=None):
        variables = {**os.environ, "GNUPGHOME": str(self._gnupg), "HOME": str(self._gnupg)}
        done = subprocess.run(command, env=variables, cwd=cwd, capture_output=True, check=False)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout

    def _tree(self, files):
        tree = Path(tempfile.mkdtemp(dir=self.folder))
        tree.chmod(0o755)
        for name, content in files.items():
            (tree / name).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, str):
                (tree / name).symlink_to(content)
            elif isinstance(content, bytes):
                (tree / name).write_bytes(content)
            else:
                shutil.copy(content, tree / name)
        return tree

    def write_key(self, file):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(self._run("gpg", "--armor", "--export", SIGNER))
        return file


class AptRepository(_Repository):
    LIB = "usr/lib/x86_64-linux-gnu"

    def add(self, name, files, version="1.0", depends=(), project=None, compression="xz", **more):
        """`more` holds other fields, such as `Architecture`."""
        tree = self._tree(files)
        (tree / "DEBIAN").mkdir()
        fields = {"Package": name, "Version": version, "Architecture": "amd64", "Section": "libs"}
        fields |= {"Source": project or name, "Depends": ", ".join(depends)}
        fields |= {"Maintainer": f"Toy <{SIGNER}>", "Description": "A toy", **more}
        (tree / "DEBIAN/control").write_text("".join(f"{k}: {v}\n" for k, v in fields.items() if v))
        (tree / "DEBIAN/postinst").write_text(f"#!/bin/sh\ntouch {self.folder}/script-ran\n")
        (tree / "DEBIAN/postinst").chmod(0o755)
        file = self.served / f"pool/{name}_{version}_{fields['Architecture']}.deb"
        file.parent.mkdir(exist_ok=True)
        self._run("dpkg-deb", f"-Z{compression}", "--build", tree, file)
        return file

    def publish(
        self, signer=SIGNER, contents_in="main", folder="main/binary-amd64", valid_for=86400, **more
    ):
        """`more` holds other fields of the release, such as `Label`."""
        suite = self.served / "dists/toy"
        shutil.rmtree(suite, ignore_errors=True)
        (suite / folder).mkdir(parents=True)
        packages = self._run("apt-ftparchive", "packages", "pool", cwd=self.served)
        (suite / folder / "Packages").write_bytes(packages)
        if contents_in is not None:
            listing = self._run("apt-ftparchive", "contents", "pool", cwd=self.served)
            (suite / contents_in / "Contents-amd64.gz").write_bytes(gzip.compress(listing))
        self._clock += 1
        fields = {"Date": formatdate(self._clock, usegmt=True)}
        fields |= {"Suite": "toy", "Components": "main", "Architectures": "amd64", **more}
        options = [f"-oAPT::FTPArchive::Release::{name}={value}" for name, value in fields.items()]
        expiry = f"Valid-Until: {formatdate(time.time() + valid_for, usegmt=True)}\n".encode()
        release = self._run("apt-ftparchive", *options, "release", suite)
        (suite / "Release").write_bytes(expiry + release)
        if signer:
            signed = self._run("gpg", "-u", signer, "--clearsign", "-o-", suite / "Release")
            (suite / "InRelease").write_bytes(signed)

    def configure(self, root, seen_as=None, name="toy"):
        """`seen_as` is the root's path for apt, if that runs inside it."""
        etc = root / "etc/apt"
        key = self.write_key(etc / f"keyrings/{name}.asc")
        for folder in ("sources.list.d", "apt.conf.d", "preferences.d", "auth.conf.d"):
            (etc / folder).mkdir(exist_ok=True)
        key = (seen_as or root) / key.relative_to(root)
        source = f"deb [signed-by={key}] {self.server.url()} toy main\n"
        (etc / f"sources.list.d/{name}.list").write_text(source)
        (etc / "apt.conf.d/toy").write_text('Acquire::Retries "0";\n')


class RpmRepository(_Repository):
    LIB = "usr/lib64"

    def add(
        self, name, files, version="1.0", depends=(), signer=SIGNER, compression="zstd", **more
    ):
        """rpmbuild finds the sonames that it provides and requires. `more` holds other tags."""
        tree = self._tree(files)
        lines = [f"Name: {name}", f"Version: {version}", "Release: 1", "Summary: A toy"]
        lines += ["License: MIT", *(f"Requires: {other}" for other in depends if "toy" in other)]
        lines += [f"{tag}: {value}" for tag, value in more.items()]
        lines += ["%description", "%install", f"cp -a {tree}/. %{{buildroot}}"]
        lines += ["%post", f"touch {self.folder}/script-ran", "%files", *(f"/{f}" for f in files)]
        (spec := self.folder / "toy.spec").write_text("\n".join(lines) + "\n")
        macros = {"_topdir": self.folder / "build", "_rpmdir": self.served}
        macros |= {"__os_install_post": "%{nil}", "_build_id_links": "none"}
        macros["_binary_payload"] = {"zstd": "w3.zstdio", "xz": "w2.xzdio"}[compression]
        self._run("rpmbuild", "-bb", *(f"--define={k} {v}" for k, v in macros.items()), spec)
        file = self.served / f"x86_64/{name}-{version}-1.x86_64.rpm"
        if signer:
            gpg = ["--define", f"_gpg_name {signer}", "--define", f"__gpg {shutil.which('gpg')}"]
            self._run("rpmsign", *gpg, "--addsign", file)
        return file

    def publish(self, signer=SIGNER):
        self._clock += 1
        self._run("createrepo_c", f"--revision={self._clock:.0f}", self.served)
        index = self.served / "repodata/repomd.xml"
        index.with_suffix(".xml.asc").unlink(missing_ok=True)
        if signer:
            self._run("gpg", "-u", signer, "--armor", "--detach-sign", index)

    def configure(self, root):
        key = self.write_key(root / "etc/pki/rpm-gpg/KEY-toy")
        lines = ["[toy]", "name=Toy", f"baseurl={self.server.url()}", f"gpgkey={key.as_uri()}"]
        lines += ["gpgcheck=1", "repo_gpgcheck=1", "retries=1"]
        (root / "etc/yum.repos.d").mkdir(exist_ok=True)
        (root / "etc/yum.repos.d/toy.repo").write_text("\n".join(lines) + "\n")
