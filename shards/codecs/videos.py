"""Decoding video files with PyAV, which is imported only then.

A frame's number is its place among those that decoding the whole file gives. A conversion does that once, and notes
whether the packets' timestamps tell the same order. Only then does loading start at a keyframe.
"""

import io
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardfeed.shards.errors import DataError, ShardfeedError, shortened
from shardfeed.shards.system.sizes import check_unpacked, format_size

from . import orientation
from .video_containers import MP4, check_whole, demuxer_of

Pixels = NDArray[np.uint8]

MOST_FRAMES = 1_000_000
_PICTURES_A_VIDEO = 1000  # all its frames together may have so many times the pixels that one picture may have
# These drop damaged frames without an error. A packet of so many bytes holds a frame; less may be a placeholder.
_SMALLEST_FRAME = {"h264": 1, "hevc": 1, "mpeg4": 20}
# The EXIF orientation, by where a display matrix takes the x axis and then the y axis.
_ORIENTATIONS = {(-1, 0, 0, 1): 2, (-1, 0, 0, -1): 3, (1, 0, 0, -1): 4, (0, 1, 1, 0): 5}
_ORIENTATIONS |= {(0, 1, -1, 0): 6, (0, -1, -1, 0): 7, (0, -1, 1, 0): 8}


class VideoInfo(NamedTuple):
    """What the index holds of a video. The size is that of its first frame, upright."""

    height: int
    width: int
    frames: int
    rate: float  # frames a second, on average
    seekable: bool


def validate(data: bytes, limit: int, max_pixels: int | None = None) -> VideoInfo:
    """Decode all frames, and raise `DataError` unless the file is sound. A frame may unpack to `limit` bytes."""
    check_whole(data)
    with _opened(data, limit, max_pixels) as video:
        times = []
        for last in video.all_frames():
            times.append(last.pts)
        in_order = times == video.times
        info = VideoInfo(*video.size, len(times), video.rate(times), in_order)
        if not in_order or video.keyframe_before(times[-1]) == 0:
            return info
        expected = video.pixels(last)
    # A file may call packets keyframes that are none, or have what the decoder needs only in its first.
    found = next(_sought(data, limit, info, [info.frames - 1]), None)
    return info._replace(seekable=found is not None and np.array_equal(found, expected))


def decode(data: bytes, limit: int) -> Pixels:
    """Return all frames, upright and in RGB, as frames × height × width × 3."""
    check_whole(data)
    with _opened(data, limit) as video:
        frames = []
        for frame in video.all_frames():
            frames.append(video.pixels(frame))
            if (size := frames[0].size * max(len(frames), len(video.times))) > limit:
                raise DataError(
                    f"all its frames take {format_size(size)}, over the limit of {format_size(limit)}; load a clip of "
                    "them with sf.Decode(frames=16), or raise max_record_size"
                )
        return np.stack(frames)


def first_frame(data: bytes, limit: int) -> Pixels:
    with _opened(data, limit) as video:
        return video.pixels(next(video.all_frames()))


def frames_at(data: bytes, limit: int, info: VideoInfo, numbers: Sequence[int]) -> Iterator[Pixels]:
    """Yield the frames with these numbers, which must rise, upright and in RGB."""
    done = 0
    for pixels in _sought(data, limit, info, numbers) if info.seekable else ():
        done += 1
        yield pixels
    if done == len(numbers):
        return
    check_whole(data)
    with _opened(data, limit) as video:
        for number, frame in enumerate(video.all_frames()):
            if number == numbers[done]:
                yield video.pixels(frame)
                done += 1
            if done == len(numbers):
                return
    raise DataError(f"the video lacks frame {numbers[done]:,} of the {info.frames:,} that the index states")


def _sought(data: bytes, limit: int, info: VideoInfo, numbers: Sequence[int]) -> Iterator[Pixels]:
    """Yield as many of these frames as decoding from a keyframe gives without a doubt."""
    # Probing decodes some frames, to learn what an MP4's header says anyway.
    with _opened(data, limit, probe=demuxer_of(data) != MP4) as video:
        if len(video.times) == info.frames:
            video.size = info.height, info.width
            yield from map(video.pixels, video.frames_at([video.times[number] for number in numbers]))


class _Video:
    """The first video stream of an open file, with all its packets in the order of decoding."""

    def __init__(self, container: Any, limit: int, max_pixels: int | None) -> None:
        av = _av()
        cover = av.stream.Disposition.attached_pic
        streams = [stream for stream in container.streams.video if cover not in stream.disposition]
        if not streams or streams[0].codec_context is None:
            raise DataError("it has no video stream that FFmpeg can decode; --kind FIELD=bytes keeps such files")
        self._stream = streams[0]
        self._decoder = self._stream.codec_context
        self._decoder.thread_count = 1  # the workers have the cores
        self._reformatter = av.video.reformatter.VideoReformatter()
        self._limit = limit
        self._max_pixels = max_pixels
        self._packets = self._read_packets(container)
        height, width = self._decoder.height, self._decoder.width
        self._check_size(height, width, len(self._packets) * height * width)
        self._turn = 0  # until the first frame has told it
        self.size = 0, 0  # likewise
        # An edit list leaves out packets that later ones may still need.
        shown = [packet.pts for packet in self._packets if not packet.is_discard]
        self.times: list[int] = sorted(shown) if None not in shown and len(set(shown)) == len(shown) else []

    def all_frames(self) -> Iterator[Any]:
        """Yield every frame, and raise `DataError` at a damaged one, or at the end if some were lost."""
        count, pixels, interlaced = 0, 0, False
        for packet in (*self._packets, None):
            for frame in self._decoder.decode(packet):
                if frame.is_corrupt:
                    raise DataError(f"frame {count:,} of the video is damaged")
                pixels += frame.height * frame.width
                self._check_size(frame.height, frame.width, pixels)
                if count == 0:
                    self._turn = _orientation_of(frame)
                    self.size = orientation.turned_size((frame.height, frame.width), self._turn)
                count += 1
                interlaced |= frame.interlaced_frame
                yield frame
        owed = max(self._frames_owed() // (2 if interlaced else 1), 1)  # a packet may be half a frame
        if count < owed:
            raise DataError(f"the video is damaged: only {count:,} of its {owed:,} frames can be decoded")

    def frames_at(self, times: list[int]) -> Iterator[Any]:
        """Yield the frames with these timestamps, up to the first that does not come out sound."""
        wanted, done = set(times), 0
        first = self.keyframe_before(times[0])
        last = max(place for place, packet in enumerate(self._packets) if packet.pts in wanted)
        # In HEVC, a frame that is marked as no reference may be one for a higher layer.
        can_skip = self._decoder.name == "h264"
        for packet in (*self._packets[first : last + 1], None):
            if can_skip and packet is not None:
                self._decoder.skip_frame = "DEFAULT" if packet.pts in wanted else "NONREF"
            try:
                frames = self._decoder.decode(packet)
            except _av().FFmpegError:
                return
            for frame in frames:
                if frame.is_corrupt or (frame.pts in wanted and frame.pts != times[done]):
                    return
                if frame.pts in wanted:
                    self._turn = self._turn or _orientation_of(frame)
                    yield frame
                    done += 1
                if done == len(times):
                    return

    def keyframe_before(self, time: int) -> int:
        """Return the place of the last keyframe that is shown by then. In an open GOP, a later one is decoded first."""
        keys = ((place, packet.pts) for place, packet in enumerate(self._packets) if packet.is_keyframe)
        return max((place for place, shown in keys if shown is not None and shown <= time), default=0)

    def pixels(self, frame: Any) -> Pixels:
        """Return a frame upright and in RGB, by its own matrix and range, at the first frame's size."""
        height, width = orientation.turned_size(self.size, self._turn)
        rgb = self._reformatter.reformat(frame, width, height, "rgb24", threads=1)
        return orientation.upright(rgb.to_ndarray(), self._turn)

    def rate(self, times: list[int | None]) -> float:
        known = [time for time in times if time is not None]
        seconds = (max(known) - min(known)) * self._stream.time_base if known else 0
        return round(float((len(known) - 1) / seconds if seconds else self._stream.guessed_rate or 0), 3)

    def _read_packets(self, container: Any) -> list[Any]:
        packets: list[Any] = []
        size = 0
        for packet in container.demux(self._stream):
            if packet.is_corrupt:
                raise DataError(f"the video is damaged or cut short after {len(packets):,} frames")
            if packet.size:
                packets.append(packet)
            size += packet.size  # an index can name the same bytes many times
            check_unpacked(size, self._limit)
            if len(packets) > MOST_FRAMES:
                raise DataError(f"the video has over {MOST_FRAMES:,} frames; cut it into shorter ones")
        return packets

    def _frames_owed(self) -> int:
        """A file that was cut without re-encoding may start with packets that refer to frames which are gone."""
        if self._decoder.name not in _SMALLEST_FRAME or not self.times:
            return 0
        start = next((packet.pts for packet in self._packets if packet.is_keyframe), None)
        smallest = _SMALLEST_FRAME[self._decoder.name]
        shown = (packet.pts for packet in self._packets if not packet.is_discard and packet.size >= smallest)
        return sum(start is None or time >= start for time in shown)

    def _check_size(self, height: int, width: int, in_all: int) -> None:
        """Raise if a frame of this size, or `in_all` pixels in all frames, are too many."""
        check_unpacked(3 * height * width, self._limit)
        if self._max_pixels and (height * width > self._max_pixels or in_all > _PICTURES_A_VIDEO * self._max_pixels):
            raise DataError(
                f"its frames of {width}×{height} have over {self._max_pixels:,} pixels each, or over "
                f"{_PICTURES_A_VIDEO:,} times that together; raise --max-pixels to keep it"
            )


@contextmanager
def _opened(data: bytes, limit: int, max_pixels: int | None = None, probe: bool = True) -> Iterator[_Video]:
    """Open a file from memory, with no protocol by which FFmpeg could open another."""
    av = _av()
    # This stops frames that are larger than the header says. FFmpeg counts their padding too.
    options = {"max_pixels": str(min(2 * min(limit // 3, max_pixels or limit) + 2**16, 2**31 - 1))}
    own = {"protocol_whitelist": "none"} | ({} if probe else {"codec_whitelist": "none"})
    # PyAV 18 would refuse a title that is not UTF-8, and 19 has no such argument.
    lenient: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__.startswith("18.") else {}
    try:
        with av.open(
            io.BytesIO(data), "r", format=demuxer_of(data), options=options, container_options=own, **lenient
        ) as container:
            for stream in container.streams.video:
                if stream.codec_context:
                    stream.codec_context.options = dict(options)
            yield _Video(container, limit, max_pixels)
    except (av.FFmpegError, ValueError, OverflowError) as error:  # the latter two from seeking to a wild place
        raise DataError(f"the video is damaged ({shortened(getattr(error, 'strerror', None) or str(error))})") from None


def _orientation_of(frame: Any) -> int:
    """Return the EXIF orientation that is nearest to the frame's display matrix."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return 1
    a, b, _, c, d = struct.unpack_from("=5i", bytes(matrix))
    nearest = (a, 0, 0, d) if abs(a) >= abs(b) else (0, b, c, 0)
    return _ORIENTATIONS.get(tuple(np.sign(nearest).tolist()), 1)


@cache
def _av() -> Any:
    try:
        import av
    except ImportError:
        raise ShardfeedError("Videos need PyAV. Install it with: pip install av") from None
    return av
