"""Which of Debian's packages is chosen for a library, with and without its lists of files."""

import pytest

from libshim.net.distributions.catalogue import Catalogue
from libshim.net.distributions.debian_index import build_records


def package(name, size=100, **fields):
    stanza = {"Package": name, "Version": "1", "Architecture": "amd64", "Section": "libs"}
    return stanza | {"Filename": f"{name}.deb", "Size": str(size), "SHA256": "0"} | fields


PACKAGES = [
    package("libglu1-mesa", Provides="libglu1"),
    package("libjpeg62-turbo", Provides="libjpeg62"),
    package("libxslt1.1"),
    package("libbz2-1.0"),
    package("libxml2"),
    package("libgdiplus"),
    package("libicu76"),
    package("libgc1"),
    package("libblas3", Provides="libblas.so.3"),
    package("liblapack3", size=9001, Provides="liblapack.so.3"),
    package("libopenblas0-openmp", size=9000, Provides="libblas.so.3, liblapack.so.3"),
    package("libjack0", size=96, Provides="libjack-0.125"),
    package("libjack-jackd2-0", size=281, Provides="libjack-0.125"),
    package("player", Depends="libblas3, libjack-jackd2-0 (>= 1.9) | libjack0"),
]
WITHOUT_CONTENTS = Catalogue(build_records(PACKAGES, []))
CONTENTS = ["usr/lib/x86_64-linux-gnu/libjack.so.0  libs/libjack0,libs/libjack-jackd2-0"]


def names(records):
    return [record.name for record in records]


@pytest.mark.parametrize(
    ("soname", "expected"),
    [
        ("libGLU.so.1", ["libglu1-mesa"]),
        ("libxslt.so.1", ["libxslt1.1"]),
        ("libbz2.so.1", ["libbz2-1.0"]),
        ("libxml2.so.2", ["libxml2"]),
        ("libblas.so.3", ["libblas3", "libopenblas0-openmp"]),
        ("libgdiplus.so", ["libgdiplus"]),
        ("libjack.so.0", ["libjack-jackd2-0", "libjack0"]),
        ("liblapack.so.3", ["liblapack3", "libopenblas0-openmp"]),
        ("libxslt.so.2", []),
        ("libicuuc.so.76", []),
    ],
)
def test_a_package_is_found_by_its_name_or_one_that_it_provides(soname, expected):
    assert names(WITHOUT_CONTENTS.find_packages_containing(soname)) == expected


@pytest.mark.parametrize(
    ("stem", "expected"),
    [("libGLU", ["libGLU.so.1"]), ("libjpeg", ["libjpeg.so.62"]), ("libbz", [])],
)
def test_a_name_with_no_version_gets_that_of_its_package(stem, expected):
    assert WITHOUT_CONTENTS.find_sonames(stem) == expected


@pytest.mark.parametrize(
    ("soname", "expected"),
    [
        ("libicuuc.so.76", ["libicu76"]),
        ("libicuuc.so", ["libicu76"]),
        ("libicuuc.so.72", []),
        ("libgcrypt.so.1", []),
    ],
)
def test_a_package_may_hold_the_libraries_that_begin_with_its_name(soname, expected):
    assert names(WITHOUT_CONTENTS.guess_packages_containing(soname)) == expected


def test_nothing_is_guessed_where_the_files_are_listed():
    catalogue = Catalogue(build_records(PACKAGES, CONTENTS))

    assert catalogue.guess_packages_containing("libicuuc.so.76") == []


def test_of_two_packages_with_a_library_the_one_that_others_prefer_is_first():
    catalogue = Catalogue(build_records(PACKAGES, CONTENTS))

    found = catalogue.find_packages_containing("libjack.so.0")

    assert names(found) == ["libjack-jackd2-0", "libjack0"]


def test_a_dependency_with_a_least_version_is_linked_whatever_its_name():
    library = package("libmap3", Depends="libcurl3t64-gnutls (>= 7.16), libmap-plugins")
    packages = [library, package("libcurl3t64-gnutls"), package("libmap-plugins")]

    record = Catalogue(build_records(packages, [])).packages["libmap3"]

    assert (record.links, record.companions) == (("libcurl3t64-gnutls",), ("libmap-plugins",))
