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
_RECENT_S = 60


class Tokens:
    def __init__(self, issue: Callable[[], Token], clock: Callable[[], float] = time.time) -> None:
        self._issue, self._clock = issue, clock
        self._lock = Lock()  # each client asks from a thread of its own
        self._token = Token("", expires=0)
        self._asked = self._ask_again = 0.0
        self._failure = ""

    def current(self, recent: bool = False) -> Token:
        """Renewed at half its life. While that fails, the old one serves until it expires.

        `recent` is for a new start, which may follow a broker's refusal of the token at hand.
        """
        with self._lock:
            now = self._clock()
            if now >= self._ask_again or (recent and now >= self._asked + _RECENT_S):
                self._renew()
            if self._clock() >= self._token.expires:
                raise SignInError(f"cannot sign in to Kafka: {self._failure}")
            return self._token

    def _renew(self) -> None:
        self._asked = self._clock()
        try:
            self._token = self._issue()
        except StreamNBError as failure:
            if self._token.value and str(failure) != self._failure:
                log.warning("could not renew the token for Kafka", cause=str(failure))
            self._failure, self._ask_again = str(failure), self._clock() + _RETRY_S
        else:
            self._failure = "the new token has expired already. Check this machine's clock."
            self._ask_again = (self._asked + self._token.expires) / 2


def tokens_for(settings: KafkaSettings, starting: bool) -> Tokens | None:
    """None where the settings need no token. Raises, naming the cause, if none is to be had.

    Call it before opening a client: one that finds no token only times out.
    """
    if settings.aws_region:
        tokens = _shared(AwsSigner(settings.aws_region))
    elif settings.oauth_token_url:
        tokens = _shared(TokenEndpoint.of(settings))
    else:
        return None
    tokens.current(recent=starting)
    return tokens


@cache
def _shared(issuer: AwsSigner | TokenEndpoint) -> Tokens:
    return Tokens(issuer.issue)
