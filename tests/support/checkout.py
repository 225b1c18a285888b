"""Callers of POST /events."""

import json
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from urllib.parse import urlsplit


def post(url, body, path="/events", timeout=30, **headers):
    """The status and the parsed answer. Without a body it is a GET."""
    with closing(HTTPConnection(urlsplit(url).netloc, timeout=timeout)) as client:
        data = body if body is None or isinstance(body, bytes) else json.dumps(body)
        client.request("GET" if body is None else "POST", path, data, headers)
        response = client.getresponse()
        is_json = response.headers["Content-Type"] == "application/json"
        return response.status, (json.loads if is_json else bytes.decode)(response.read())


def try_post(url, body, timeout=30):
    """As `post`, but a worker that is dead or silent gives the status None."""
    try:
        return post(url, body, timeout=timeout)
    except (OSError, HTTPException):
        return None, None
