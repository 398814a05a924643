"""Members such as KEY.txt.gz, which webdataset unpacks as it decodes them."""

import gzip
import io
import zlib

from shardfeed.shards.errors import DataError
from shardfeed.shards.system.sizes import format_size

MAGIC = b"\x1f\x8b"
SUFFIX = ".gz"


def unpack(data: bytes, limit: int) -> bytes:
    try:
        unpacked = gzip.GzipFile(fileobj=io.BytesIO(data)).read(limit + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"the .gz member is cut or corrupt ({error})") from None
    if len(unpacked) > limit:
        raise DataError(
            f"it unpacks to over {format_size(limit)}; raise max_record_size (--max-record-size) to keep it"
        )
    return unpacked
