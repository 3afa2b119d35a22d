"""Score a model on a suite. Installed, this is `facelet evaluate`."""

from facelet.cli import run

if __name__ == "__main__":
    run("evaluate")
