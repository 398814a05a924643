"""What an error of a client means. Its text is never passed on: URLs and response bodies can hold secrets."""

import re

from shardfeed.shards.system.open_files import too_many_files

from .retry import MissingError, StorageError, TransientError

_TRANSIENT_STATUSES = {408, 409, 425, 429}
_TRANSIENT_CODES = {"RequestTimeout", "IncompleteBody", "BadDigest", "XAmzContentSHA256Mismatch"}
_EXPIRED_CODES = {"ExpiredToken", "TokenRefreshRequired"}
# By a sign in the error's text, in this order. The first two are also what a mistyped address gives.
_TRANSIENT = {
    "ConnectionRefused": "the connection was refused",
    "dns error|NameResolution": "the host's name is unknown",
    "TimedOut|timed out": "the server was silent for too long",
    "Trickle": "the answer only trickled",
    "body error|IncompleteRead|IncompleteBody": "the answer broke off",
    "error sending request|HTTP error|ProtocolError|Connection|SSLError|ProxyError": "the connection broke",
    "(?i)xml|invalid .*response": "the answer was garbled",
}
_LASTING = {
    "(?i)certificate": "the server's certificate was not accepted",
    "InvalidContentType|WRONG_VERSION|RECORD_LAYER": "the server does not speak TLS; is its address http://?",
    "following redirect|TooManyRedirects": "the server redirects without end",
    "InvalidUri|builder error|LocationParse|URLSchemeUnknown": "the endpoint is no URL, such as https://HOST:PORT",
    "InvalidHeader|Invalid header": "a key, token or header has a character that cannot be sent, such as a line break",
    "Content-Range|ContentRange": "the server answered with another part of the file than was asked for",
}
_BUGS = ("AttributeError", "ImportError", "KeyError", "ModuleNotFoundError", "NameError", "TypeError")


class DeniedError(StorageError):
    """401 or 403."""


class ExpiredError(DeniedError):
    """Temporary credentials have run out."""


class ExistsError(StorageError):
    """A file that was to be created is there already."""


class PastEndError(StorageError):
    """A range starts at or after the file's end."""


class NoRangesError(StorageError):
    """The server answers a request for a range with the whole file."""


class RegionError(StorageError):
    """The bucket is in another region."""


class RefusedError(StorageError):
    """Any other status that will not change."""


class Trickle(Exception):
    """An answer arrives too slowly to count."""


def status_of(error: BaseException) -> int | None:
    return int(match[1]) if (match := re.search(r"(?:status code:|HTTP) (\d{3})\b", str(error))) else None


def explain(error: BaseException, where: str, answered: bool) -> StorageError:
    """`answered` says whether the store has ever answered us."""
    kind, text, status = type(error).__name__, str(error), status_of(error)
    code = match[1] if (match := re.search(r"<Code>(\w{1,40})</Code>", text)) else None
    answer = f"HTTP {status}" + (f" {code}" if code else "")
    if match := re.search(r"External \w+ credential provider: ([\w.]+)", text):
        failure = f"Getting credentials for {where} raised {match[1]}."
        if match[1] in _BUGS:
            return StorageError(f"{failure} Check credential_provider, and the form of what it returns.")
        return TransientError(failure, doubtful=not answered)
    if kind == "NotSupportedError":
        return NoRangesError(f"The server of {where} does not serve parts of files.")
    if (kind in ("AlreadyExistsError", "PreconditionError") and status != 409) or code == "BlobAlreadyExists":
        return ExistsError(f"{where} exists already.")
    if status == 416:
        return PastEndError(f"{where} is shorter than expected.")
    if status == 404 or isinstance(error, FileNotFoundError):
        return MissingError(f"{where} does not exist ({answer}). Check the URL, or restore the file.")
    if code in _EXPIRED_CODES:
        return ExpiredError(f"The credentials for {where} have expired ({answer}).")
    if status in (401, 403) or kind in ("PermissionDeniedError", "UnauthenticatedError"):
        return DeniedError(f"Access to {where} was denied ({answer}). Check the credentials, and what they may do.")
    if "incorrectly configured region" in text or code in (
        "AuthorizationHeaderMalformed",
        "IllegalLocationConstraintException",
    ):
        return RegionError(f"{where} is in another region. Set AWS_REGION, or the storage option 'region'.")
    if status is None:
        return _without_status(error, where, answered)
    if (status >= 500 and status != 501) or status in _TRANSIENT_STATUSES or code in _TRANSIENT_CODES:
        return TransientError(f"A request for {where} failed: {answer}.", getattr(error, "retry_after", 0))
    return RefusedError(f"A request for {where} was refused ({answer}). Check the URL and the storage options.")


def _without_status(error: BaseException, where: str, answered: bool) -> StorageError:
    # An object's name must not be taken for a sign.
    text = re.sub(r"https?://\S+|url: \S+|path: \S+", "", f"{error!r} {error} {error.__cause__!r}")
    if "Too many open files" in text:
        return StorageError(f"A request for {where} failed. {too_many_files()}")
    for sign, reason in _LASTING.items():
        if re.search(sign, text):
            return StorageError(f"A request for {where} failed: {reason}. Check the URL and the storage options.")
    if isinstance(error, ValueError):
        return StorageError(f"{where} is not a valid name for an object. Avoid empty parts, '.' and '..'.")
    for number, (sign, reason) in enumerate(_TRANSIENT.items()):
        if re.search(sign, text):
            return TransientError(f"A request for {where} failed: {reason}.", doubtful=number < 2 and not answered)
    return StorageError(
        f"A request for {where} failed with {type(error).__name__}, which trying again will not mend. "
        "Check the storage options, and that the endpoint is a store of this kind."
    )
