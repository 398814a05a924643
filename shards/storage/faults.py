"""What an error of obstore means. Its text is never passed on: URLs and response bodies can hold secrets."""

import re

from .retry import MissingError, StorageError, TransientError

_TRANSIENT_STATUSES = {408, 409, 425, 429}
_TRANSIENT_CODES = {"RequestTimeout", "IncompleteBody", "BadDigest", "XAmzContentSHA256Mismatch"}
_TRANSPORT = {
    "TimedOut": "the server was silent for too long",
    "ConnectionRefused": "the connection was refused",
    "dns error": "the host's name is unknown",
    "certificate": "the server's certificate was not accepted",
    "body error": "the answer broke off",
}


class DeniedError(StorageError):
    """401 or 403."""


class ExistsError(StorageError):
    """A file that was to be created is there already."""


class PastEndError(StorageError):
    """A range starts at or after the file's end."""


class NoRangesError(StorageError):
    """The server answers a request for a range with the whole file."""


def explain(error: Exception, where: str) -> StorageError:
    kind, text = type(error).__name__, str(error)
    status = int(match[1]) if (match := re.search(r"status code: (\d{3})", text)) else None
    code = match[1] if (match := re.search(r"<Code>(\w{1,40})</Code>", text)) else None
    answer = f"HTTP {status}" + (f" {code}" if code else "")

    if kind == "NotSupportedError":
        return NoRangesError(f"The server of {where} does not serve parts of files.")
    if (kind in ("AlreadyExistsError", "PreconditionError") and status != 409) or code == "BlobAlreadyExists":
        return ExistsError(f"{where} exists already.")
    if status == 416:
        return PastEndError(f"{where} is shorter than expected.")
    if status == 404 or isinstance(error, FileNotFoundError):
        return MissingError(f"{where} does not exist ({answer}). Check the URL, or restore the file.")
    if status in (401, 403) or kind in ("PermissionDeniedError", "UnauthenticatedError"):
        return DeniedError(f"Access to {where} was denied ({answer}). Check the credentials, and what they may do.")
    if "incorrectly configured region" in text or code == "AuthorizationHeaderMalformed":
        return StorageError(f"{where} is in another region. Set AWS_REGION, or the storage option 'region'.")
    if isinstance(error, ValueError):
        return StorageError(f"{where} is not a valid name for an object. Avoid empty parts, '.' and '..'.")
    if status is None:
        reason = next((words for sign, words in _TRANSPORT.items() if sign in text), "the connection broke")
        return TransientError(f"A request for {where} failed: {reason}.")
    if (status >= 500 and status != 501) or status in _TRANSIENT_STATUSES or code in _TRANSIENT_CODES:
        return TransientError(f"A request for {where} failed: {answer}.")
    return StorageError(f"A request for {where} was refused ({answer}). Check the URL and the storage options.")
