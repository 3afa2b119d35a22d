"""Train a backbone. Installed, this is `facelet train`."""

from facelet.cli import run

if __name__ == "__main__":
    run("train")
