"""Keeping the secrets in URLs and storage options out of all that is shown or stored."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar
from urllib.parse import quote, unquote

from .errors import causes, escaped

T = TypeVar("T")

# People paste passwords without encoding them, so one may hold "/", "@", "?" or "#".
_ANY = r"(?:(?!://).)"  # stays within one link of a chain such as zip://a.csv::s3://b/c.zip
_NAME = r"[^/:?#\[]*"
_PORT = r"\d{1,5}(?:[/?#]|$)"
_TO_LAST_AT = rf"(?:(?!\?){_ANY})*@"  # the last before any query
_PASSWORD = rf"(?:(?!@){_ANY})*@(?:{_TO_LAST_AT})?"
_IN_BUCKET = "|".join(f"(?<={name}://)" for name in ("s3", "s3a", "gs", "gcs", "az", "abfs"))
_USERS = (
    rf"(?:{_IN_BUCKET}){_NAME}:(?!:){_PASSWORD}",  # a bucket's name has no ":"
    rf"{_NAME}:(?!:|{_PORT})(?=[^/@]*/){_PASSWORD}",  # what is not a port is a password
    r"(?![^/:]*(?::\d+)?\?[^@]*=)[^/]*@",  # the usual form, unless the "@" is in a query
)
_START = r"(?s)(?<=://)(?!arn:)"  # S3 names an access point as arn:aws:s3:...
_USER = re.compile(rf"{_START}(?:{'|'.join(_USERS)})")
# In host:80/a@b and user:pass@host/a@b, the last "@" may be in the path or may end a password.
_POSSIBLE_USER = re.compile(rf"{_START}(?:{_NAME}:(?!:){_TO_LAST_AT}|{'|'.join(_USERS)})")
_CONTAINER = re.compile(r"(abfss?|az)://[a-z0-9-]+@")  # Azure puts one where others put a user

_HARMLESS_OPTIONS = ("retries", "timeout")
_KINDS = (FileNotFoundError, PermissionError, ConnectionError, ImportError, TypeError, ValueError)


def shown(url: str) -> str:
    """Without its user, password and query. States and cache keys hold the result."""
    return _without_query(_USER.sub("", url))


def shown_unreached(url: str) -> str:
    """For a URL that no server answered, in which a part of the password may pass for a host."""
    wary = _POSSIBLE_USER.sub("", url) != _USER.sub("", url)
    return _without_query(_POSSIBLE_USER.sub("***@", url)) if wary else shown(url)


def url_to_fill_in(url: str) -> str:
    """With a <blank> where each secret was."""

    def blank(user: re.Match[str]) -> str:
        if _CONTAINER.fullmatch(url[: user.end()].rpartition("::")[2]):
            return user[0]
        return "<user>:<password>@" if ":" in user[0] else "<user>@"

    return _without_query(_USER.sub(blank, url), "?<query>")


def options_to_fill_in(value: Any, name: str = "") -> Any:
    """With a <blank> for each value that could be a credential."""
    if isinstance(value, Mapping):
        return {key: options_to_fill_in(each, key) for key, each in value.items()}
    if isinstance(value, list):
        return [options_to_fill_in(each, name) for each in value]
    return value if isinstance(value, bool | None) or name in _HARMLESS_OPTIONS else f"<{name}>"


def masked(message: str, url: str, options: Mapping[str, Any]) -> str:
    """Another library's message, without the secrets of the URL and options that it was given."""
    secrets = sorted({*_secrets_of_url(url), *_secrets_of_option(options)}, key=len, reverse=True)
    patterns = [re.escape(each) if each[3:] else rf"\b{re.escape(each)}\b" for each in secrets]
    if patterns:
        message = re.sub("|".join(patterns), "***", message, flags=re.IGNORECASE)
    # It may also quote a URL that we never saw, such as the target of a redirect.
    return re.sub(r"\?\S+", "", re.sub(r"(?<=://)[^/\s]*@", "", message))


def discreetly(action: Callable[[], T], url: str, options: Mapping[str, Any]) -> T:
    """Call a library that knows the URL. An error that gives away a secret is replaced."""
    try:
        return action()
    except Exception as error:
        chain = [*causes(error)]
        told = " ".join(f"{each} {each!r}" for each in chain)
        if "://" not in url or masked(told, url, options) == told:
            raise
    kind = next((each for each in _KINDS if isinstance(chain[0], each)), OSError)
    cause = masked(f"{type(chain[-1]).__name__}: {chain[-1]}", url, options)
    raise kind(escaped(f"{shown_unreached(url)}: {cause}"))  # out here, so that nothing is chained


def _without_query(url: str, blank: str = "") -> str:
    """Outside HTTP, a question mark may be a wildcard instead."""
    query = r"(?s)[?#].*" if re.search("(?i)https?://", url) else r"(?s)\?.*=.*"
    return re.sub(query, blank, url) if "://" in url else url


def _secrets_of_url(url: str) -> Iterator[str]:
    # A library may cut a password at any sign, and quote one piece as a host or a bucket.
    for user in _POSSIBLE_USER.findall(_CONTAINER.sub("", url)):
        yield from re.findall(r"\w+", f"{user} {unquote(user)}")
        yield from re.findall(r"(?:%[89A-F]\w)+", quote(user, errors="replace"))  # beyond ASCII
    for value in re.findall(r"=([^&]{4,})", url.partition("?")[2]):
        yield from (value, unquote(value))


def _secrets_of_option(value: Any) -> Iterator[str]:
    """Any word could be a credential, unless it is very short. So could the x of "Key=x;"."""
    if isinstance(value, str | bytes):
        text = value if isinstance(value, str) else value.decode(errors="replace")
        yield from (word for word in text.split() + re.findall("=([^;&]+)", text) if word[3:])
        yield from _secrets_of_url(text)
    elif isinstance(value, Mapping | list | tuple):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _secrets_of_option(each)
