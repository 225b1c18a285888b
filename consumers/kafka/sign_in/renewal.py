"""The bearer token that all of a process's clients sign in with, renewed in good time."""

import time
from collections.abc import Callable
from functools import cache
from threading import Lock

import structlog

from stream_nb.errors import StreamNBError

from ...config.kafka import KafkaSettings
from ..port import SignInError
from .issuers import AwsSigner, Token, TokenEndpoint

log = structlog.get_logger()

_RETRY_S = 2
_RECENT_S = 60  # a new start accepts a token that was asked for this recently


class TokenCache:
    """One bearer token for many clients, which `issue` replaces before it expires."""

    def __init__(self, issue: Callable[[], Token], clock: Callable[[], float] = time.time) -> None:
        self._issue = issue
        self._clock = clock
        self._lock = Lock()  # each client asks from a thread of its own
        self._token = Token("", expires=0)
        self._asked = self._ask_again = 0.0
        self._failure = ""

    def current(self, starting: bool = False) -> Token:
        """Return a valid token, after renewing one that is past half its life.

        While renewal fails, the old token serves until it expires. `starting` renews any token that
        is not recent, since a new start may follow a broker's refusal of it.
        """
        with self._lock:
            now = self._clock()
            if now >= self._ask_again or (starting and now >= self._asked + _RECENT_S):
                self._renew()
            if self._clock() >= self._token.expires:
                raise SignInError(f"cannot sign in to Kafka: {self._failure}")
            return self._token

    def _renew(self) -> None:
        """Ask for a new token. Ask again at half its life, or soon if this fails."""
        self._asked = self._clock()
        try:
            self._token = self._issue()
        except StreamNBError as failure:
            if self._token.value and str(failure) != self._failure:
                log.warning("could not renew the token for Kafka", cause=str(failure))
            self._failure = str(failure)
            self._ask_again = self._clock() + _RETRY_S
        else:
            self._failure = "the new token has expired already. Check this machine's clock."
            self._ask_again = (self._asked + self._token.expires) / 2


def tokens_for(settings: KafkaSettings, starting: bool) -> TokenCache | None:
    """Return the process's token cache for these settings, or None if they need no token.

    Raise, naming the cause, if no token is to be had. Call this before opening a client: one that
    finds no token only times out.
    """
    if settings.aws_region:
        tokens = _shared(AwsSigner(settings.aws_region))
    elif settings.oauth_token_url:
        tokens = _shared(TokenEndpoint.of(settings))
    else:
        return None
    tokens.current(starting=starting)
    return tokens


@cache
def _shared(issuer: AwsSigner | TokenEndpoint) -> TokenCache:
    """Return the one cache of this issuer, so that new clients do not each ask for a token."""
    return TokenCache(issuer.issue)
