"""Plays one call of the text editor, for a target that has only a shell."""

import json
import sys
from pathlib import Path

call = json.loads(sys.argv[1])
path = Path(call["path"])
if call["command"] == "view":
    print("\n".join(sorted(p.name for p in path.iterdir())) if path.is_dir() else path.read_text(errors="replace"))
elif call["command"] == "create":
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(call["file_text"])
elif call["command"] == "insert":
    lines = path.read_text().splitlines(keepends=True)
    lines.insert(call["insert_line"], call["insert_text"])
    path.write_text("".join(lines))
else:
    path.write_text(path.read_text().replace(call["old_str"], call.get("new_str", ""), 1))
