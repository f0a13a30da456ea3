"""Which certificate authorities to trust, and which client certificate to show."""

import os
import ssl
import warnings
from collections.abc import Sequence
from pathlib import Path

import truststore
import urllib3

from libshim.host import Host
from libshim.model.errors import InputError, describe_os_error
from libshim.net.clients.settings import ConnectionSettings


def create_ssl_context(
    host: Host,
    primary_settings: Sequence[ConnectionSettings],
    fallback_settings: Sequence[ConnectionSettings],
    *,
    verify: bool,
) -> ssl.SSLContext:
    """Return an SSL context with the authorities and the client certificate that are set up.

    A bundle that is named for the primary clients replaces the system's store. The rest add to
    it. `SSL_CERT_FILE` is among the rest because conda's activation sets it on Windows.
    """
    own_bundles = _bundles_in_settings(primary_settings)
    lent_bundles = list(filter(os.path.exists, _bundles_in_settings(fallback_settings)))
    named_bundles = _bundles_in_variables(host, "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
    extra_bundles = _bundles_in_variables(host, "SSL_CERT_FILE", "SSL_CERT_DIR")

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if verify:
        if not own_bundles and not named_bundles:
            context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        _load_bundles(context, (own_bundles or lent_bundles) + named_bundles + extra_bundles)
    else:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
        warnings.simplefilter("ignore", urllib3.exceptions.InsecureRequestWarning)
    _load_client_certificate(context, primary_settings)
    return context


def _bundles_in_settings(clients: Sequence[ConnectionSettings]) -> list[Path]:
    """Return the bundles of certificate authorities that some clients' settings name."""
    bundles: list[Path] = []
    for client in clients:
        bundles += client.ca_bundles
    return bundles


def _bundles_in_variables(host: Host, *variables: str) -> list[Path]:
    """Return the bundles that some variables name, except those that do not exist.

    Such variables are often left over from a deleted conda environment.
    """
    bundles: list[Path] = []
    for variable in variables:
        bundles += filter(os.path.exists, host.paths_in_variable(variable))
    return bundles


def _load_bundles(context: ssl.SSLContext, bundles: Sequence[Path]) -> None:
    """Trust the authorities in each file or folder."""
    for path in dict.fromkeys(bundles):
        try:
            if path.is_dir():
                context.load_verify_locations(capath=path)
            else:
                context.load_verify_locations(cafile=path)
        except OSError as error:
            raise _unusable_certificate_error(path, error) from None


def _load_client_certificate(
    context: ssl.SSLContext, clients: Sequence[ConnectionSettings]
) -> None:
    """Load the certificate of the first client that has one."""
    for client in clients:
        if path := client.client_certificate:
            try:
                context.load_cert_chain(path, client.client_key, password="")
            except OSError as error:
                raise _unusable_certificate_error(path, error) from None
            return


def _unusable_certificate_error(path: Path, error: OSError) -> InputError:
    """Return the error for a certificate file that cannot be loaded."""
    return InputError(
        "download-failed",
        f"cannot use the certificates in `{path}`",
        cause=describe_os_error(error),
        hint="correct the pip, uv or conda setting, or the variable, that names this file.",
    )
