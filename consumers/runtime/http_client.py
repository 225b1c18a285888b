"""One HTTP request to another service, with limits on its time and its size."""

import ssl
from collections.abc import Mapping
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import urlsplit


class HttpAnswer(NamedTuple):
    """The status and the body of an HTTP response."""

    status: int
    body: bytes


class NoAnswerError(Exception):
    """The request got no whole answer. The message says why, and quotes nothing that was sent."""


class UntrustedCertificateError(NoAnswerError):
    """The server's certificate failed the check."""


def request(
    url: str,
    headers: Mapping[str, str],
    *,
    form: Mapping[str, str] | None = None,
    tls: ssl.SSLContext,
    timeout_s: float,
    max_bytes: int,
    follow_redirects: bool,
) -> HttpAnswer:
    """GET the URL, or POST a form to it. Reading stops once the body is over `max_bytes`."""
    import httpx2  # slow to import, and most commands make no request

    method = "POST" if form else "GET"
    # Uncompressed, so that `max_bytes` bounds the memory.
    headers = {**headers, "Accept-Encoding": "identity", "User-Agent": "stream-nb"}
    try:
        with (
            httpx2.Client(
                verify=tls,
                timeout=timeout_s,
                follow_redirects=follow_redirects,
                proxy=_proxy_for(url),
                trust_env=False,
            ) as client,
            client.stream(method, url, headers=headers, data=form) as response,
        ):
            body = bytearray()
            for chunk in response.iter_raw():
                body += chunk
                if len(body) > max_bytes:
                    break
            return HttpAnswer(response.status_code, bytes(body))
    except (httpx2.NetworkError, httpx2.TimeoutException) as error:
        raise _network_failure(error) from None
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError, ImportError) as error:
        # Their texts may quote a header or an answer, and so a secret.
        raise NoAnswerError(type(error).__name__) from None


def means_try_later(status: int) -> bool:
    """Tell whether an HTTP status reports an outage or an overload, which a retry may outlast."""
    busy = status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
    return busy or status >= HTTPStatus.INTERNAL_SERVER_ERROR


def _proxy_for(url: str) -> str | None:
    """Choose a proxy by HTTP_PROXY, HTTPS_PROXY and NO_PROXY.

    Left to itself, httpx also reads ALL_PROXY, and fails every request if that names SOCKS.
    """
    from urllib.request import getproxies, proxy_bypass

    parts = urlsplit(url)
    proxy = getproxies().get(parts.scheme)
    if not proxy or proxy_bypass(parts.netloc):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _network_failure(error: Exception) -> NoAnswerError:
    """Tell a refused certificate, which httpx reports as any other failure to connect."""
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return UntrustedCertificateError(cause.verify_message)
        cause = cause.__cause__ or cause.__context__
    return NoAnswerError(str(error))
