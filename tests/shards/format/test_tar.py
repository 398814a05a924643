import hashlib
import io
import tarfile

from hypothesis import given, strategies as st

from shardfeed.shards.format.tar import TarWriter

names = st.from_regex(r"[a-z0-9_]{1,60}\.[a-z.]{0,38}[a-z]", fullmatch=True)
contents = st.binary(max_size=40) | st.sampled_from([511, 512, 513, 8704, 300_000]).map(bytes)


@given(st.lists(st.tuples(names, contents), max_size=6))
def test_bytes_equal_tarfiles(members):
    ours, theirs = io.BytesIO(), io.BytesIO()
    writer = TarWriter(ours)
    offsets = [writer.add(name, data) for name, data in members]
    digest = writer.finish()
    with tarfile.open(fileobj=theirs, mode="w", format=tarfile.USTAR_FORMAT) as tar:
        for name, data in members:
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    assert ours.getvalue() == theirs.getvalue()
    assert (writer.size, digest) == (len(theirs.getvalue()), hashlib.sha256(theirs.getvalue()).hexdigest())
    with tarfile.open(fileobj=io.BytesIO(theirs.getvalue())) as tar:
        assert offsets == [member.offset_data for member in tar]
