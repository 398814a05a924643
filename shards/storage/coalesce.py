"""Joining nearby spans into fewer requests."""

from collections.abc import Sequence
from dataclasses import dataclass

from .store import Span

# What lies between the images of neighbouring samples: padding, KEY.json and two tar headers.
_ALWAYS_BRIDGED = 2560
_LARGEST = 16 << 20


@dataclass(slots=True)
class Request:
    name: str
    start: int
    end: int
    places: list[int]  # of the spans that it serves


def coalesce(spans: Sequence[Span], whole_files: bool = False) -> list[Request]:
    """A larger gap is bridged only if it is smaller than what follows, so that other fields' bytes stay unread."""
    requests: list[Request] = []
    for place in sorted(range(len(spans)), key=spans.__getitem__):
        name, offset, size = spans[place]
        last = requests[-1] if requests and requests[-1].name == name else None
        if last and (
            whole_files or (offset - last.end <= max(_ALWAYS_BRIDGED, size * 0.9) and offset - last.start < _LARGEST)
        ):
            last.end = max(last.end, offset + size)
            last.places.append(place)
        elif size:
            requests.append(Request(name, offset, offset + size, [place]))
    return requests
