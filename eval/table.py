"""Turn result files into tables. Installed, this is `facelet table`."""

from facelet.cli import run

if __name__ == "__main__":
    run("table")
