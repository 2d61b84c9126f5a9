"""The code blocks of docs/connect.md. Running those keeps the page true."""

import json
import re
from typing import Any

from harness.paths import ROOT


def blocks(language: str) -> list[str]:
    page = (ROOT / "docs" / "connect.md").read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", page, re.MULTILINE | re.DOTALL)


def connector(name: str) -> Any:
    return next(found for found in map(json.loads, blocks("json")) if found["name"] == name)
