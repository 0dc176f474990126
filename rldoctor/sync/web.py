"""HTTP to a server that may be slow, broken or something else altogether. Every request ends in time."""

import errno
import json
import socket
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from urllib.parse import urljoin, urlsplit

from ..core.deadline import Deadline, call_within
from ..core.findings import Word
from ..core.masking import MASK
from ..core.text import duration, one_line, size

KEY_VARIABLE = "VLLM_API_KEY"
BODY_LIMIT = 8 << 20
PATIENCE_S = 15.0
_REDIRECTS = 3


class Trouble(Word):
    UNRESOLVED = "unresolved"
    LOOKUP_HANGS = "lookup hangs"
    REFUSED = "refused"
    NO_ROUTE = "no route"
    TIMED_OUT = "timed out"
    SILENT = "silent"
    SLOW = "slow"
    CUT_OFF = "cut off"
    HUGE = "huge"
    NOT_HTTP = "not HTTP"
    TLS = "TLS"


class NoReply(Exception):
    def __init__(self, trouble: Trouble, detail: str) -> None:
        super().__init__(detail)
        self.trouble = trouble


@dataclass(frozen=True)
class Reply:
    request: str
    status: int
    text: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)  # names in lower case
    seconds: float = 0.0

    @cached_property
    def json(self) -> dict[str, Any]:
        """Empty unless the reply is a success and a JSON object, or an array, which stands under "items"."""
        try:
            value = json.loads(self.text) if self.status == 200 else None
        except (ValueError, RecursionError):
            return {}
        return value if isinstance(value, dict) else {"items": value} if isinstance(value, list) else {}

    @property
    def redirect(self) -> str | None:
        return self.headers.get("location") if 300 <= self.status < 400 else None

    def __str__(self) -> str:
        said = f"Location: {self.redirect}" if self.redirect else self.text
        return one_line(f"{self.request} answered {self.status}" + (f": {said}" if said.strip() else ""), 220)


def knock(host: str, port: int, deadline: Deadline) -> None:
    """Connect and hang up. Raises NoReply."""
    try:
        found = call_within(deadline, lambda: socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
    except TimeoutError:
        raise NoReply(Trouble.LOOKUP_HANGS, f"looking up {host} got no answer") from None
    except (OSError, ValueError) as error:
        raise NoReply(Trouble.UNRESOLVED, f"looking up {host}: {error}") from None
    failure = NoReply(Trouble.UNRESOLVED, f"{host} has no address")
    for left, (family, kind, _, _, address) in zip(range(len(found), 0, -1), found, strict=True):
        try:
            with socket.socket(family, kind) as connection:
                connection.settimeout(max(0.05, deadline.remaining / left))
                connection.connect(address)
                return
        except OSError as error:
            trouble = Trouble.REFUSED if error.errno == errno.ECONNREFUSED else Trouble.NO_ROUTE
            trouble = Trouble.TIMED_OUT if isinstance(error, TimeoutError) else trouble
            if failure.trouble is not Trouble.REFUSED:  # a missing IPv6 route must not hide IPv4's answer
                failure = NoReply(trouble, f"connecting to {address[0]} port {port}: {error}")
    raise failure


class Client:
    """Follows redirects only within the server, and shows the API key only to a server that asks for one."""

    def __init__(self, url: str, env: Mapping[str, str], deadline: Deadline, proxy: str | None = None) -> None:
        self.url = url.rstrip("/")
        self.deadline = deadline
        self.proxy = proxy
        self.key = env.get(KEY_VARIABLE, "").strip()
        self.headers: dict[str, str] = {}
        self._certificates = env.get("REQUESTS_CA_BUNDLE") or env.get("CURL_CA_BUNDLE")

    @property
    def host(self) -> str:
        return urlsplit(self.url).hostname or ""

    @property
    def port(self) -> int:
        return _origin(self.url)[2]

    def get(self, path: str, patience: float = PATIENCE_S) -> Reply:
        """Raises NoReply."""
        url = self.url + path
        reply = self._request("GET", url, None, patience)
        for _ in range(_REDIRECTS):
            try:
                url = urljoin(url, reply.redirect or "")
                if not reply.redirect or _origin(url) != _origin(self.url):
                    break
            except ValueError:
                break
            reply = self._request("GET", url, None, patience)
        return reply

    def ask(self, path: str, patience: float = PATIENCE_S) -> Reply:
        """For what we can do without: no reply reads as status 0."""
        try:
            return self.get(path, patience)
        except NoReply:
            return Reply(f"GET {path}", 0)

    def post(self, path: str, body: Mapping[str, Any], patience: float) -> Reply:
        """Raises NoReply."""
        return self._request("POST", self.url + path, body, patience)

    def masked(self, text: str) -> str:
        """A server may echo the key."""
        return text.replace(self.key, MASK) if self.headers else text

    def _request(self, method: str, url: str, body: Mapping[str, Any] | None, patience: float) -> Reply:
        exchange = _Exchange(method, url, self.deadline.within(patience, share=0.7))
        reply = exchange.run(body, self.headers, self.proxy, self._certificates)
        if (
            reply.status in (401, 403)
            and self.key
            and self.key.isascii()
            and self.key.isprintable()
            and not self.headers
        ):
            self.headers = {"Authorization": f"Bearer {self.key}"}
            return self._request(method, url, body, patience)
        # A short key may be any word, such as EMPTY, and masking that in a sound reply would garble it.
        text = self.masked(reply.text) if reply.status != 200 or len(self.key) > 8 else reply.text
        headers = {name.lower(): self.masked(value) for name, value in reply.headers.items()}
        return Reply(reply.request, reply.status, text, headers, reply.seconds)


def _origin(url: str) -> tuple[str, str | None, int]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)


class _Exchange:
    """One request. It runs in a thread, because a socket's timeout starts anew with every byte that trickles in."""

    def __init__(self, method: str, url: str, deadline: Deadline) -> None:
        self._method, self._url, self._deadline = method, url, deadline
        self._request = f"{method} {urlsplit(url).path}"
        self._answering = False

    def run(self, body: Any, headers: Mapping[str, str], proxy: str | None, certificates: str | None) -> Reply:
        import requests
        import urllib3

        start = time.monotonic()

        def exchange() -> Reply:
            asking = {**headers, "Accept-Encoding": "identity", "User-Agent": "rldoctor"}
            request = requests.Request(self._method, self._url, asking, json=body).prepare()
            # An adapter, unlike a session, reads no proxy from our own environment and touches no redirect.
            adapter = requests.adapters.HTTPAdapter()
            proxies = {"all": proxy} if proxy else {}
            with adapter.send(request, True, self._deadline.remaining + 1, certificates or True, None, proxies) as got:
                self._answering = True
                text = self._read(got.raw).decode(errors="replace")
                return Reply(self._request, got.status_code, text, got.headers, time.monotonic() - start)

        try:
            return call_within(self._deadline, exchange)
        except TimeoutError:
            waited = duration(time.monotonic() - start)
            if self._answering:
                raise NoReply(Trouble.SLOW, f"{self._request}: the reply had not ended after {waited}") from None
            raise NoReply(Trouble.SILENT, f"{self._request}: no reply within {waited}") from None
        except (OSError, ValueError, urllib3.exceptions.HTTPError) as error:
            raise self._classified(error) from None

    def _read(self, raw: Any) -> bytes:
        data = bytearray()
        while block := raw.read(1 << 16, decode_content=False):
            data += block
            if len(data) > BODY_LIMIT:
                raise NoReply(Trouble.HUGE, f"{self._request}: the reply is longer than {size(BODY_LIMIT)}")
            if self._deadline.expired:
                raise TimeoutError
        if raw.length_remaining:
            raise ConnectionError(f"{raw.length_remaining} bytes are missing")
        return bytes(data)

    def _classified(self, error: BaseException) -> NoReply:
        import http.client
        import ssl

        chain = list(_causes(error))
        kinds: tuple[tuple[type[BaseException], Trouble], ...] = (
            (ssl.SSLError, Trouble.TLS),
            (socket.gaierror, Trouble.UNRESOLVED),
            (ConnectionRefusedError, Trouble.REFUSED),
            (ConnectionError, Trouble.CUT_OFF),
            (http.client.IncompleteRead, Trouble.CUT_OFF),
        )
        for kind, trouble in kinds:
            if cause := next((cause for cause in chain if isinstance(cause, kind)), None):
                return NoReply(trouble, one_line(f"{self._request}: {cause}"))
        trouble = Trouble.CUT_OFF if self._answering else Trouble.NOT_HTTP
        return NoReply(trouble, one_line(f"{self._request}: {chain[-1]!r}"))


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(10):
        if error is None:
            return
        yield error
        error = error.__cause__ or error.__context__
