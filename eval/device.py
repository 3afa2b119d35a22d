"""Run an exported file on a target. Installed, this is `facelet validate`."""

from facelet.cli import run

if __name__ == "__main__":
    run("validate")
