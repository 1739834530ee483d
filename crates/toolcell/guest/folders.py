"""Removes a dead host's temporary folders. `src/workspace/folder.rs` makes them."""

import contextlib
import glob
import os
import shutil


def remove(root: str) -> None:
    """No script may be running any more, as it could put a link in a folder's place."""
    # What is left keeps the root's marker file, so that the next runtime's sweep finishes the job.
    with contextlib.suppress(OSError, RecursionError):
        for kept_if_not_empty in glob.glob(f"{glob.escape(root)}-workspace-*"):
            with contextlib.suppress(OSError):
                os.rmdir(kept_if_not_empty)
        if os.path.islink(root) or os.stat(root).st_uid != os.geteuid():
            return  # A cleaner removed the root, and someone else took its name.
        for parent, folders, _ in os.walk(root):
            for folder in (os.path.join(parent, name) for name in folders):
                if not os.path.islink(folder):
                    os.chmod(folder, 0o700)  # A script may have taken the permissions away.
        for entry in os.scandir(root):
            if entry.is_dir():
                shutil.rmtree(entry)
        shutil.rmtree(root)
