"""usage: store_outputs.py ARCHIVE.tar.xz

Makes, with the `lockstep` command of a release, the folders that all later releases must finish.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from support import CHATS, FIXTURES, SENTENCES, SOURCE, TEXTS

sys.path.append(str(SOURCE / "tests" / "compatibility"))

from store import pack

GENERATE = ["generate", "--model=llama", "--input=prompts.jsonl", "--output=answers"]
GENERATE += ["--adapter=llama/adapter", "--temperature=1.5", "--seed=7", "--max_new_tokens=12"]
EMBED = ["embed", "--model=bert", "--input=texts.txt", "--output=embedded"]
FINETUNE = ["finetune", "--model=llama", "--data=chats.jsonl", "--output=run", "--eval_data=none"]
FINETUNE += ["--lora_rank=2", "--steps=10", "--batch_size=4", "--set=snapshot: 5 snapshot_keep: 2"]


def store(archive):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for model in ("llama", "bert"):
            shutil.copytree(
                FIXTURES / model, folder / model, ignore=shutil.ignore_patterns("*.npz")
            )
        prompts = [{"prompt": text, "id": f"p{i}"} for i, text in enumerate(["", *SENTENCES])]
        chats = [{"messages": chat} for chat in CHATS]
        for name, rows in (("prompts.jsonl", prompts), ("chats.jsonl", chats)):
            (folder / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        (folder / "texts.txt").write_text("\n".join(TEXTS))
        for words in (GENERATE, EMBED, FINETUNE):
            command = [sys.executable, "-m", "lockstep", *words, "--cpu"]
            subprocess.run(command, cwd=folder, check=True)
        pack(folder, archive)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    store(sys.argv[1])
