"""`publish`: adding the files by which others find, cite and check a release."""

from shardfeed.converters.destination.overlap import check_harmless
from shardfeed.converters.provenance import command
from shardfeed.shards.errors import ShardfeedError, listed
from shardfeed.shards.format.manifest import MANIFEST, Manifest, StoredFile
from shardfeed.shards.release import Release
from shardfeed.shards.tools.publish import published_files
from shardfeed.shards.tools.verify import check_files


def publish(release: Release, facts: dict[str, str], overwrite: bool = False) -> Manifest:
    """Files that an earlier `publish` wrote are replaced. Others of their names, and edited ones, need `overwrite`."""
    store, before = release.store, release.manifest
    check_files(release, [*before.shards], every_byte=False)
    manifest, contents = published_files(before, facts, command(before))
    new = {name: StoredFile.of(name, content) for name, content in contents.items()}
    with store.writing():
        present = [StoredFile.of(name, store.read(name)) for name in contents if store.stat(name)]
        changing = [file for file in present if file != new[file.path]]
        check_harmless(store, [file.path for file in changing])
        ours = before.stored_files()
        foreign = [file.path for file in changing if file.path != MANIFEST and file not in ours]
        if foreign and not overwrite:
            raise ShardfeedError(
                f"{store.where()} holds {listed(foreign)}, which publish did not write as it is now. Move that away."
            )
        for name, content in contents.items():
            store.write(name, content)
        store.tidy()
    return manifest
