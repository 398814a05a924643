"""Data sets on the Hugging Face Hub, as `hf://datasets/OWNER/NAME@REVISION/PATH`.

The Hub is a web server that answers a request for a file with a redirect. The client does not send the token on to
another host.
"""

import os
import re
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from shardfeed.shards.errors import ShardfeedError

from .bucket import BucketStore
from .connection import Connection
from .faults import DeniedError
from .retry import Retry
from .store import Address

_URL = re.compile(r"hf://datasets/([\w.-]+/[\w.-]+)(?:@(refs/(?:convert|pr)/[^/]+|[^/]+))?(?:/(.*))?", re.DOTALL)


class HubStore(BucketStore):
    def __init__(self, url: str, options: Mapping[str, Any], retry: Retry) -> None:
        if not (match := _URL.fullmatch(url)):
            raise ShardfeedError("Write a place on the Hub as hf://datasets/OWNER/NAME@REVISION/PATH.")
        self._repository, self._revision = match[1], quote(unquote(match[2] or "main"), safe="")
        super().__init__(url, options, retry)
        self._prefix = (match[3] or "").strip("/")

    def where(self, name: str = "") -> str:
        return f"hf://datasets/{self._repository}@{self._revision}/{self._object(name)}".rstrip("/")

    def address(self, name: str = "") -> Address:
        return Address(f"hf://{self._repository}@{self._revision}", PurePosixPath("/", self._object(name)))

    def _connect(self, url: str, options: Mapping[str, Any], retry: Retry) -> Connection:
        endpoint = os.environ.get("HF_ENDPOINT") or "https://huggingface.co"
        root = f"{urlsplit(endpoint).path.rstrip('/')}/datasets/{self._repository}/resolve/{self._revision}"
        own = {name: options.get(name) for name in ("client_options", "headers")}
        token = options.get("token") or os.environ.get("HF_TOKEN", "").strip() or None
        return Connection(endpoint, own | {"token": token}, retry, root)

    def _attempt(self, name: str, *arguments: Any, **options: Any) -> Any:
        try:
            return super()._attempt(name, *arguments, **options)
        except DeniedError:
            raise DeniedError(
                f"The Hub denies access to {self.where(name)}. Check the data set's name. If it is private or gated, "
                "set HF_TOKEN to a token that may read it."
            ) from None
