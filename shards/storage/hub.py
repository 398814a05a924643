"""Data sets on the Hugging Face Hub, as `hf://datasets/OWNER/NAME@REVISION/PATH`.

The Hub is a web server that answers a request for a file with a redirect. The client does not send the token on to
another host.
"""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import PurePosixPath
from typing import Any, TypeVar
from urllib.parse import quote, unquote, urlsplit

from shardfeed.shards.errors import ShardfeedError

from .bucket import BucketStore
from .clients import make_client
from .faults import DeniedError
from .retry import Retry
from .store import Address

T = TypeVar("T")

_URL = re.compile(r"hf://datasets/([\w.-]+/[\w.-]+)(?:@(refs/(?:convert|pr)/[^/]+|[^/]+))?(?:/(.*))?", re.DOTALL)


class HubStore(BucketStore):
    def __init__(self, url: str, options: Mapping[str, Any], retry: Retry) -> None:
        if not (match := _URL.fullmatch(url)):
            raise ShardfeedError("Write a place on the Hub as hf://datasets/OWNER/NAME@REVISION/PATH.")
        super().__init__(url, options, retry)
        self._repository, self._revision = match[1], quote(unquote(match[2] or "main"), safe="")
        self._prefix = (match[3] or "").strip("/")

    def where(self, name: str = "") -> str:
        return f"hf://datasets/{self._repository}@{self._revision}/{self._object(name)}".rstrip("/")

    def address(self, name: str = "") -> Address:
        return Address(f"hf://{self._repository}@{self._revision}", PurePosixPath("/", self._object(name)))

    def _make_client(self, options: Mapping[str, Any], silence: float) -> Any:
        endpoint = os.environ.get("HF_ENDPOINT") or "https://huggingface.co"
        client = dict(options.get("client_options", {}))
        if token := (options.get("token") or os.environ.get("HF_TOKEN", "")).strip():
            client["default_headers"] = {"Authorization": f"Bearer {token}"}
        root = f"{urlsplit(endpoint).path.rstrip('/')}/datasets/{self._repository}/resolve/{self._revision}"
        return make_client(endpoint, {"client_options": client}, silence, root)

    def _guarded(self, name: str, action: Callable[[], T]) -> T:
        try:
            return super()._guarded(name, action)
        except DeniedError:
            raise DeniedError(
                f"The Hub denies access to {self.where(name)}. Check the data set's name. If it is private or gated, "
                "set HF_TOKEN to a token that may read it."
            ) from None
