"""The TLS settings of every connection that Python makes."""

import ssl
from pathlib import Path


def client_context(ca_file: Path | None) -> ssl.SSLContext:
    """Build a TLS context that checks the server's certificate chain and host name.

    It trusts the authorities in `ca_file`, or else the system's.
    """
    context = ssl.create_default_context(cafile=ca_file)
    # The default from Python 3.13. It refuses an authority without the key-usage extension, such
    # as Strimzi's or one from `openssl req -x509`, which Kafka's other clients accept.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
