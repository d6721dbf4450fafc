"""What every request must pass before a route sees it."""

import hmac
import ipaddress
import re

from starlette.datastructures import Headers

PROBES = ("/v2/health/live", "/v2/health/ready")


class RefusedError(Exception):
    def __init__(self, status: int, cause: str) -> None:
        super().__init__(cause)
        self.status = status


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


def check(method: str, path: str, headers: Headers, token: str | None) -> None:
    """A web page can make a browser send requests here. Each check stops one way of doing so."""
    if "origin" in headers or headers.get("sec-fetch-site", "none") != "none":
        raise RefusedError(403, "requests from web pages are refused")
    if token is None:
        # A page whose own name has been pointed at this machine would pass for the same origin.
        if not is_loopback(re.sub(r":\d+$", "", headers.get("host", ""))):
            raise RefusedError(403, "the Host header must be localhost or a loopback address")
    elif path not in PROBES:
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(
            given.encode("latin-1"), token.encode()
        ):
            raise RefusedError(401, "the header Authorization must be Bearer and the token")
    kind = headers.get("content-type", "").partition(";")[0].strip().lower()
    # Triton's client names no type.
    allowed = ("application/json", *["", "application/octet-stream"] * path.startswith("/v2/"))
    if method == "POST" and kind not in allowed:
        raise RefusedError(415, "the Content-Type must be application/json")
