"""Java programs from the class paths that install.sh has made."""

from harness.paths import CACHE


def java(
    jars: str, main: str, heap: str = "192m", log_level: str = "warn", classes: str = "java"
) -> list[str]:
    """A command for a JVM that starts quickly and stays small."""
    return [
        "java",
        f"-Xmx{heap}",
        "-XX:TieredStopAtLevel=1",
        "-XX:+UseSerialGC",
        "-XX:-UsePerfData",
        # The codecs unpack native libraries there, and a killed JVM leaves them behind.
        "-Djava.io.tmpdir=.",
        f"-Dorg.slf4j.simpleLogger.defaultLogLevel={log_level}",
        "-cp",
        f"{CACHE / jars}/*:{CACHE / classes}",
        main,
    ]


def jar_version(jars: str, artifact: str) -> str:
    """An artifact's name and version, as its file has them."""
    return next((CACHE / jars).glob(f"{artifact}-[0-9]*.jar")).stem
