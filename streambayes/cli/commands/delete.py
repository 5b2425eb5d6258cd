"""`streambayes delete`: gives up the state of a model that was removed from the config."""

from pathlib import Path

from streambayes.engine.recovery import find_removed, list_parts, name_of, require_state
from streambayes.errors import UsageError
from streambayes.io.checkpoint.folder import read_state
from streambayes.io.checkpoint.removed import RemovedModels
from streambayes.jobs.messages import print_message


def delete(folder: str, name: str) -> None:
    """Delete a removed model's files. A server may be using the folder, since it holds none."""
    removed = RemovedModels(Path(folder))
    with read_state(folder) as found:
        contents = require_state(found, folder)
        part, running = find_removed(contents, name), list_parts(contents.checkpoint)
    if part is None:
        others = removed.read([each.manifest["number"] for each in running], print_message)
        raise UsageError(
            f"{folder} has no removed model {name!r}. "
            + (f"The removed ones are {', '.join(map(name_of, others))}. " if others else "")
            + "To delete a model in use, first take it out of the config, and reload or restart."
        )
    paths = removed.delete(part.manifest["number"])
    print_message(f"Deleted model {name_of(part)}: {', '.join(map(str, paths))}.")
