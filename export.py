"""Write float and int8 TFLite and ONNX files. Installed, this is `facelet export`."""

from facelet.cli import run

if __name__ == "__main__":
    run("export")
