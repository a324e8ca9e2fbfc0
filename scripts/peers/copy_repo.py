"""Downloads a model's repository with huggingface_hub, and uploads it again under another name.

Usage: copy_repo.py ENDPOINT TOKEN FROM TO FOLDER

Each binary file gets one byte more, so that the hub does not have it yet.
"""

import os
import sys
from pathlib import Path


def main(endpoint: str, token: str, source: str, target: str, folder: str) -> None:
    # The library reads these as it is imported.
    os.environ.update(HF_HUB_OFFLINE="0", HF_HUB_DISABLE_XET="1", HF_HOME=folder, HF_ENDPOINT=endpoint)
    from huggingface_hub import CommitOperationAdd, HfApi

    api = HfApi(endpoint=endpoint, token=token)
    added = []
    for file in api.model_info(source, revision="main").siblings or []:
        content = Path(api.hf_hub_download(source, file.rfilename)).read_bytes()
        added.append(CommitOperationAdd(file.rfilename, content + b"\0" * (b"\0" in content)))
    api.create_repo(target, private=True, exist_ok=True)
    api.create_commit(target, added, commit_message="Copy")


if __name__ == "__main__":
    main(*sys.argv[1:])
