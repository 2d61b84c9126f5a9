"""franz-go, with its package for administration."""

from harness.part import Part
from harness.paths import CACHE, HERE
from harness.probe import Probe
from scenarios import library


def version() -> str:
    words = (HERE / "probes" / "franz" / "go.mod").read_text().split()
    return f"franz-go {words[words.index('github.com/twmb/franz-go') + 1]}"


PART = Part(["franz"], version, library.scenarios(Probe([str(CACHE / "franz")])))
